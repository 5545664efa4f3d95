// Asking for rows before they are needed, so that their cache misses overlap.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/prefetch.h"

namespace mvd::core {

class RowFetcher {
 public:
  [[gnu::always_inline]] explicit RowFetcher(std::size_t row_bytes)
      : bytes_(std::min(row_bytes, kMostBytes)),
        straddles_(row_bytes % kCacheLine != 0 && (row_bytes & (row_bytes - 1)) != 0) {}

  template <Intent kIntent>
  [[gnu::always_inline]] void fetch(const std::byte* row) const {
    prefetch<kIntent>(row, bytes_);
    if (straddles_) prefetch<kIntent>(row + bytes_ - 1);
  }

  // The same in several planes, each so far from the first.
  template <Intent kIntent, std::size_t kCount>
  [[gnu::always_inline]] void fetch(const std::byte* row,
                                    const std::array<std::uint64_t, kCount>& planes) const {
    const auto fetch_line = [&](std::uint64_t at) MVD_INLINE_LAMBDA {
      for (const std::uint64_t plane : planes) prefetch<kIntent>(row + plane + at);
    };
    for (std::uint64_t at = 0; at < bytes_; at += kCacheLine) fetch_line(at);
    if (straddles_) fetch_line(bytes_ - 1);
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  // Of a wider row only the start is prefetched; the hardware follows from there.
  static constexpr std::size_t kMostBytes = 2048;

  std::size_t bytes_;
  bool straddles_;
};

// Rows are asked for twice: far enough ahead to cover a miss to DRAM, and, if they are to be
// written, again just before, because a compare-and-swap waits for the stores before it.
struct Distances {
  // For a Tuner. Each looks twice as far as the one before.
  static constexpr unsigned kPlans = 4;
  static constexpr unsigned kUsualPlan = 2;
  // Bursts of first lines, as below. Where page walks are slow, as under nested paging with small
  // pages, an Add takes a third less time so.
  static constexpr unsigned kBurstPlan = kPlans;
  // One more for writes: the usual distance, asked only once. Where a compare-and-swap waits for
  // every instruction before it, as on Zen 5, the second request costs more than it saves.
  static constexpr unsigned kFarOnlyPlan = kBurstPlan + 1;

  std::size_t far;
  std::size_t near;
};

[[gnu::always_inline]] inline Distances distances(std::size_t bytes_per_row, std::size_t rows,
                                                  unsigned plan = Distances::kUsualPlan) {
  constexpr std::size_t kFarToNear = 8;
  const std::uint32_t most_bytes = 2048U << plan;
  std::size_t far = std::min(rows, std::size_t{16} << plan);
  if (far * bytes_per_row > most_bytes)
    far = (most_bytes - 1) / static_cast<std::uint32_t>(bytes_per_row) + 1;
  return {far, std::min(far, std::max<std::size_t>(2, far / kFarToNear))};
}

// An optimizer's step is too long for the misses of neighbouring rows to overlap, so rows are asked
// into L2 in bursts, and then into L1 one at a time.
struct Bursts {
  // For a Tuner.
  enum Plan : unsigned { kFirstLines, kWholeRows, kPlans };

  RowFetcher fetcher;
  std::size_t rows;  // in a burst
  std::size_t lead;  // a burst starts when only this many rows are left of those asked for
  std::size_t near;
};

[[gnu::always_inline]] inline Bursts bursts(std::size_t row_bytes, std::size_t planes,
                                            std::size_t rows, unsigned plan) {
  const RowFetcher whole(row_bytes);
  const std::size_t far = distances(whole.bytes() * planes, rows).far;
  const std::size_t near = (far + 3) / 4;
  if (plan == Bursts::kWholeRows) return {whole, far, far, near};
  // First lines alone, to overlap the page walks. With bursts of whole rows, Zen 3 drops requests
  // and a step takes half as long again.
  constexpr std::size_t kMostLines = 6;
  return {RowFetcher(1), kMostLines / planes, 2 * near, near};
}

}  // namespace mvd::core
