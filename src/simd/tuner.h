#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace mvd::core {

// Finds which of a loop's prefetch plans is fastest here: now and then, calls take turns at them
// and are timed. That depends on the processor, its memory, the table and the ids, and no result
// depends on it. Any thread may call it; a race only spoils a sample.
class Tuner {
 public:
  static constexpr unsigned kMostPlans = 6;

  // `usual` is for calls too short to time, and stays unless another is clearly faster.
  Tuner(unsigned plans, unsigned usual) : plans_(plans), usual_(usual) {}

  // Calls work(plan), which goes through so many rows.
  template <class Work>
  [[gnu::always_inline]] void run(std::size_t rows, const Work& work) const {
    const unsigned plan = chosen_.load(std::memory_order_relaxed);
    if (plan != kUndecided && --calls_until_trials != 0) [[likely]]
      return work(plan);
    const Trial trial = begin(rows);
    work(trial.plan);
    end(trial, rows);
  }

 private:
  static constexpr unsigned kUndecided = kMostPlans;
  static constexpr unsigned kSamples = 32;  // of each plan
  // A prime, so that tuners that are called in turn all have theirs. The count is the thread's,
  // because threads that wrote to a shared one would lose more than a plan can gain.
  static constexpr unsigned kCallsBetweenTrials = 4099;
  static inline thread_local constinit unsigned calls_until_trials = kCallsBetweenTrials;

  struct Trial {
    unsigned plan;
    unsigned sample;  // kSamples if it is not timed
    std::chrono::steady_clock::time_point start;
  };

  [[nodiscard]] Trial begin(std::size_t rows) const;
  void end(const Trial& trial, std::size_t rows) const;

  mutable std::atomic<unsigned> chosen_ = kUndecided;
  const unsigned plans_;
  const unsigned usual_;
  mutable std::atomic<unsigned> begun_ = 0;
  mutable std::atomic<unsigned> ended_ = 0;
  mutable std::array<std::array<std::atomic<float>, kSamples>, kMostPlans> costs_ = {};
};

}  // namespace mvd::core
