// Counts what is done to one table, by all processes, in a small segment of its own: readers too
// must write to it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "base/golden_ratio.h"
#include "shm/mapping.h"
#include "shm/stripes.h"

namespace mvd::core {

// Each has two counters: how often, and how much.
enum class Event : std::uint8_t {
  kRead,   // calls, and their rows after the first
  kWrite,  // the same
  kWait,   // locks found held, and nanoseconds
};

struct Tally {
  std::uint64_t times = 0;
  std::uint64_t amount = 0;
};

// A thread counts in a cache line of its own, with plain stores. Any thread may call it.
class Counters {
 public:
  static constexpr std::size_t kLines = 512;
  static constexpr std::size_t kSegmentBytes = kLines * 64;

  // Without a mapping it counts nothing.
  explicit Counters(std::optional<Mapping> lines) : mapping_(std::move(lines)) {}
  Counters(const Counters&) = delete;
  Counters& operator=(const Counters&) = delete;
  ~Counters();

  // False, with nothing counted, unless the thread's line is at hand.
  [[gnu::always_inline]] bool try_count(Event event, Tally tally, ClientId process) const {
    const void* const thread = __builtin_thread_pointer();
    const Claim& claim = claims_[home_of(thread)];
    if (claim.thread.load(std::memory_order_relaxed) != thread || claim.process != process)
      return false;
    claim.line->add_alone(event, tally);
    return true;
  }

  [[gnu::always_inline]] void count(Event event, Tally tally, const Caller& caller) const {
    if (!try_count(event, tally, caller.process)) count_elsewhere(event, tally, caller);
  }

  [[nodiscard]] Tally total(Event event) const;

 private:
  struct alignas(64) Line {
    [[gnu::always_inline]] void add_alone(Event event, Tally tally) {
      auto& [times, amount] = counts[static_cast<int>(event)];
      times.store(times.load(std::memory_order_relaxed) + tally.times, std::memory_order_relaxed);
      if (tally.amount == 0) return;
      amount.store(amount.load(std::memory_order_relaxed) + tally.amount,
                   std::memory_order_relaxed);
    }

    std::array<std::array<std::atomic<std::uint64_t>, 2>, 3> counts;  // they outlast the owner
    std::atomic<ClientId> owner;
  };

  // A thread's line. The thread pointer is its key, which costs no call as a thread_local in a
  // library does; a later thread at that address inherits the line, and a forked child does not.
  static constexpr ClientId kNoProcess = ~kNobody;
  struct Claim {
    std::atomic<const void*> thread = nullptr;
    ClientId process = kNoProcess;  // that owns `line`
    Line* line = nullptr;
    ClientId sought_by = kNobody;  // so that a process that finds no line looks only once
  };
  static constexpr unsigned kClaimBits = 7;

  [[gnu::always_inline]] static std::size_t home_of(const void* thread) {
    return reinterpret_cast<std::uintptr_t>(thread) * kGoldenRatio >> (64 - kClaimBits);
  }

  [[gnu::cold]] void count_elsewhere(Event event, Tally tally, const Caller& caller) const;
  [[nodiscard]] Claim* claim_of(const void* thread) const;
  [[nodiscard]] Line* take_line(const Caller& caller) const;
  [[nodiscard]] std::span<Line> lines() const { return {mapping_->at<Line>(0), kLines}; }

  const std::optional<Mapping> mapping_;
  mutable std::atomic<pid_t> claimant_ = 0;
  mutable std::atomic<ClientId> claimant_id_ = kNobody;
  mutable std::array<Claim, 1 << kClaimBits> claims_;
};

}  // namespace mvd::core
