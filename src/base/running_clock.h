#pragma once

#include <chrono>

namespace mvd::core {

// The clock of every deadline. It stands still while this process is suspended, as by SIGSTOP or a
// frozen cgroup. Nothing tells a library of that, so it goes by the gaps between its readings, on
// whatever thread: a long one counts only in part. Read it often while a deadline runs.
struct RunningClock {
  using duration = std::chrono::nanoseconds;
  using time_point = std::chrono::time_point<RunningClock, duration>;

  // Longer than the period of any loop that watches a deadline.
  static constexpr std::chrono::milliseconds kLongestGap{250};

  // A caller that knows how lately it has read the clock may give a shorter gap.
  static time_point now(duration longest_gap = kLongestGap);
};

}  // namespace mvd::core
