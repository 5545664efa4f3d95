// A group's segment: who holds each rank, how far each has come, and their mailboxes. These always
// hold, and builds with assertions check them:
//
// 1. Only a rank writes its step, so the step is odd exactly while it is in a barrier that it has
//    not passed.
// 2. A rank posts a round only after all have posted the one before. So no rank is two rounds
//    ahead, and two posts are enough: one is never rewritten while another rank reads it.
#pragma once

#include <mvd/mvd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>

#include "shm/control.h"
#include "shm/mapping.h"

namespace mvd::core {

enum class SeatState : std::uint32_t {
  kEmpty,
  kTaken,   // set by the daemon
  kLeft,    // set by the rank
  kGaveUp,  // set by either, when the join failed
  kFailed,  // set by the rank, when it abandons its work
  kDied,    // set by the daemon
};

constexpr bool is_loss(SeatState state) { return state >= SeatState::kGaveUp; }

struct alignas(64) Seat {
  std::atomic<SeatState> state;
  std::atomic<bool> quit_collectives;  // it left one halfway
  // 0 unless the daemon holds it for a remote client. Then a successor knows that one by this.
  std::atomic<std::uint16_t> remote;
  std::atomic<ClientId> client;
  // 2k - 1 once the rank has arrived at its k-th barrier, and 2k once it has passed it.
  std::atomic<std::uint64_t> step;
  std::atomic<std::uint64_t> outside_calls;  // collectives finished by other means than mailboxes
  std::array<std::atomic<std::uint64_t>, MVD_CLOCKS> clocks;  // ticks, and perhaps kRetired
};
static_assert(sizeof(Seat) == 64);

// It puts a clock ahead of any time that a rank could wait for.
inline constexpr std::uint64_t kRetired = std::uint64_t{1} << 63;

struct alignas(64) GroupHeader {
  SegmentHeader segment{SegmentKind::kGroup};
  std::uint64_t id = 0;
  std::uint64_t ordinal = 0;                  // among the groups since the job last started
  std::atomic<std::uint32_t> first_loss = 0;  // a rank plus one: the cause of any that follow
  std::atomic<std::uint32_t> formed = 0;      // every rank has joined
  std::atomic<std::uint32_t> news = 0;        // the futex that waiters sleep on
  std::atomic<std::uint32_t> sleepers = 0;  // a killed sleeper stays counted, which costs only time
};

enum class Collective : std::uint8_t {
  kRefused,
  kAllreduce,
  kBroadcast,
  kAllgather,
  kSnapshot,
  kCheckpoint,
  kRestore
};

// What the ranks of a collective must agree on.
struct Signature {
  bool operator==(const Signature&) const = default;

  Collective collective;
  std::uint8_t type;
  std::uint16_t choice;  // the reduction, or the root
  std::uint64_t count;
};

// A rank's word to the others, for one round of a collective. Its mailbox follows it.
struct alignas(64) Post {
  [[nodiscard]] std::byte* mailbox() { return reinterpret_cast<std::byte*>(this + 1); }
  // A few bytes travel in the cache line that announces them.
  [[nodiscard]] std::byte* place_for(std::size_t bytes) {
    return bytes <= sizeof note ? reinterpret_cast<std::byte*>(note.data()) : mailbox();
  }

  std::atomic<std::uint64_t> round;
  Signature signature;  // in a call's first round
  std::uint16_t cpu;
  std::array<std::uint64_t, 4> note;
};

class Roster {
 public:
  // Each rank has two, for odd and even rounds. They fit a core's L2 cache with the values that
  // pass through them.
  static std::size_t mailbox_bytes(std::size_t ranks) {
    return ranks == 1
               ? 0
               : std::clamp<std::size_t>(std::bit_floor((4 << 20) / ranks), 4 << 10, 128 << 10);
  }
  static std::size_t segment_bytes(std::size_t ranks) {
    return sizeof(GroupHeader) + ranks * (sizeof(Seat) + 2 * (sizeof(Post) + mailbox_bytes(ranks)));
  }

  Roster(Mapping mapping, int ranks)
      : mapping_(std::move(mapping)),
        seats_(mapping_.at<Seat>(sizeof(GroupHeader)), static_cast<std::size_t>(ranks)),
        mailbox_bytes_(mailbox_bytes(ranks)) {}

  [[nodiscard]] GroupHeader& header() const { return *mapping_.at<GroupHeader>(0); }
  [[nodiscard]] std::span<Seat> seats() const { return seats_; }

  [[nodiscard]] std::size_t mailbox_bytes() const { return mailbox_bytes_; }
  // From one rank's post to the next's.
  [[nodiscard]] std::size_t post_stride() const { return 2 * (sizeof(Post) + mailbox_bytes_); }
  [[nodiscard]] Post& post(std::size_t rank, std::uint64_t round) const {
    auto* const first = reinterpret_cast<std::byte*>(seats_.data() + seats_.size());
    return *reinterpret_cast<Post*>(first + (2 * rank + round % 2) * (post_stride() / 2));
  }
  [[nodiscard]] std::uint64_t rounds_of(std::size_t rank) const {
    return std::max(post(rank, 0).round.load(), post(rank, 1).round.load());
  }

  // Gives a seat its last state, and announces that.
  void vacate(Seat& seat, SeatState parting) const;

  // Call after any change that may end a wait.
  void announce() const;

 private:
  Mapping mapping_;
  std::span<Seat> seats_;
  std::size_t mailbox_bytes_;
};

}  // namespace mvd::core
