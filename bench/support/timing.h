#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace bench {

using Job = std::function<void()>;

inline constexpr int kIterations = 15;

inline double seconds_of(const Job& job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  benchmark::ClobberMemory();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline benchmark::Counter median(std::vector<double> values) {
  std::ranges::sort(values);
  return {values[values.size() / 2], benchmark::Counter::kAvgThreads};
}

}  // namespace bench
