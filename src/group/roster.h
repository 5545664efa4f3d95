// A group's segment: who holds each rank, and how far each has come.
#pragma once

#include <mvd/mvd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "memory/control.h"
#include "memory/mapping.h"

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
  std::atomic<ClientId> client;
  // 2k - 1 once the rank has arrived at its k-th barrier, and 2k once it has passed it.
  std::atomic<std::uint64_t> step;
  std::array<std::atomic<std::uint64_t>, MVD_CLOCKS> clocks;  // ticks, and perhaps kRetired
};

// It puts a clock ahead of any time that a rank could wait for.
inline constexpr std::uint64_t kRetired = std::uint64_t{1} << 63;

struct alignas(64) GroupHeader {
  SegmentHeader segment{SegmentKind::kGroup};
  std::uint64_t id = 0;
  std::atomic<std::uint32_t> formed = 0;    // every rank has joined
  std::atomic<std::uint32_t> news = 0;      // the futex that waiters sleep on
  std::atomic<std::uint32_t> sleepers = 0;  // a killed sleeper stays counted, which costs only time
};

class Roster {
 public:
  static std::size_t segment_bytes(int ranks) {
    return sizeof(GroupHeader) + static_cast<std::size_t>(ranks) * sizeof(Seat);
  }

  Roster(Mapping mapping, int ranks)
      : mapping_(std::move(mapping)),
        seats_(mapping_.at<Seat>(sizeof(GroupHeader)), static_cast<std::size_t>(ranks)) {}

  [[nodiscard]] GroupHeader& header() const { return *mapping_.at<GroupHeader>(0); }
  [[nodiscard]] std::span<Seat> seats() const { return seats_; }

  // Call after any change that may end a wait.
  void announce() const;

 private:
  Mapping mapping_;
  std::span<Seat> seats_;
};

}  // namespace mvd::core
