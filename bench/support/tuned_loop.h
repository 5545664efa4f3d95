// The best that can be done with no library and no lock: the peer of Get and Add.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace mvd::bench {

// How far ahead to prefetch rows, and into which cache. What is best differs with the CPU.
struct Prefetching {
  std::size_t rows = 0;
  bool into_first_cache = true;
};

template <class T>
struct TunedCall {
  T* table;
  std::size_t cols;
  const std::uint32_t* ids;
  std::size_t count;
  T* buffer;
  Prefetching ahead;
};

// kCols is the width, or 0 for any. It is inlined so that it gets its caller's instruction set.
template <std::size_t kCols, bool kAdds, int kLocality, class T>
[[gnu::always_inline]] inline void tuned_rows(const TunedCall<T>& call) {
  constexpr std::size_t kLine = 64 / sizeof(T);
  const TunedCall<T> own = call;
  const std::size_t cols = kCols != 0 ? kCols : own.cols;
  const std::size_t fetched = std::min(cols, 16 * kLine);
  // Never past the batch: a caller does not know its next ids either.
  const std::size_t ahead = std::min(own.ahead.rows, own.count);
  const auto fetch = [&](std::size_t i) __attribute__((always_inline)) {
    const T* const row = own.table + own.ids[i] * cols;
    for (std::size_t at = 0; at < fetched; at += kLine) {
      __builtin_prefetch(row + at, 0, kLocality);
      asm volatile("");  // or GCC drops the loop
    }
    if (cols % kLine != 0 && kLine % cols != 0) __builtin_prefetch(row + fetched - 1, 0, kLocality);
  };
  const auto move = [&](std::size_t i) __attribute__((always_inline)) {
    T* const row = own.table + own.ids[i] * cols;
    T* const values = own.buffer + i * cols;
#pragma omp simd
    for (std::size_t c = 0; c < cols; ++c) {
      if constexpr (kAdds) row[c] += values[c];
      if constexpr (!kAdds) values[c] = row[c];
    }
  };
  std::size_t i = 0;
  if (ahead > 0) {
    for (std::size_t first = 0; first < ahead; ++first) fetch(first);
    for (; i + ahead < own.count; ++i) {
      fetch(i + ahead);
      move(i);
    }
  }
  for (; i < own.count; ++i) move(i);
}

template <std::size_t kCols, bool kAdds, class T>
[[gnu::always_inline]] inline void tuned_loop(const TunedCall<T>& call) {
  call.ahead.into_first_cache ? tuned_rows<kCols, kAdds, 3>(call)
                              : tuned_rows<kCols, kAdds, 2>(call);
}

// The plan that cost(plan) finds cheapest. It is asked as often, and in the same order, whatever it
// answers, so that several workers can ask together.
template <class Cost>
Prefetching best_prefetching(std::size_t row_bytes, std::size_t batch, const Cost& cost) {
  constexpr std::size_t kMostBytes = 32 << 10;
  Prefetching best;
  double least = cost(best);
  for (std::size_t rows = 2; rows <= 128 && rows < 2 * batch; rows *= 2) {
    if (rows > 2 && rows * row_bytes > kMostBytes) break;
    for (const bool into_first_cache : {true, false}) {
      const Prefetching plan{rows, into_first_cache};
      if (const double found = cost(plan); found < least) {
        least = found;
        best = plan;
      }
    }
  }
  return best;
}

}  // namespace mvd::bench
