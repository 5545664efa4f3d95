#include "base/running_clock.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace mvd::core {
namespace {

// In nanoseconds. Both only rise, so threads that see the same gap leave it out once, and there is
// no lock for a fork to catch.
std::atomic<std::int64_t> latest_reading = 0;
std::atomic<std::int64_t> time_left_out = 0;

std::int64_t raise_to(std::atomic<std::int64_t>& value, std::int64_t least) {
  std::int64_t seen = value.load();
  while (seen < least && !value.compare_exchange_weak(seen, least)) {
  }
  return std::max(seen, least);
}

}  // namespace

RunningClock::time_point RunningClock::now(duration longest_gap) {
  // First, so that a thread that is held up in here does not take its delay for a gap.
  const std::int64_t real = duration(std::chrono::steady_clock::now().time_since_epoch()).count();
  const std::int64_t left_out =
      raise_to(time_left_out, real - latest_reading.load() - longest_gap.count());
  return time_point(duration(raise_to(latest_reading, real - left_out)));
}

}  // namespace mvd::core
