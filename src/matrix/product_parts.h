// Sharing sparse x dense among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "matrix/product_loops.h"

namespace mvd::core {

// Work is counted in cache lines of a dense row, once for each entry; a line of `a` costs as much
// as this many entries.
inline constexpr std::uint64_t kLineCost = 4;
inline constexpr std::uint64_t kThreadWork =
    4 << 10;  // a few microseconds, which a second thread costs

inline std::uint64_t lines_in_row(const Dense& c) {
  return (c.cols * element_bytes(c.type) + 63) / 64;
}

// Cuts the lines into parts of equal cost. A part has the lines that start in it.
class Parts {
 public:
  Parts(const Sparse& a, std::uint64_t count)
      : a_(a),
        count_(count),
        cost_((a.ends[a.lines - 1] - a.starts[0] + a.lines * kLineCost) / count + 1) {}

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::uint64_t cost() const { return cost_; }
  Interval operator[](std::uint64_t part) const { return {edge(part), edge(part + 1)}; }

 private:
  [[nodiscard]] std::uint64_t edge(std::uint64_t part) const {
    if (part == 0 || part == count_) return part == 0 ? 0 : a_.lines;
    const std::uint64_t* const starts = a_.starts;
    return std::partition_point(starts, starts + a_.lines,
                                [&](const std::uint64_t& start) {
                                  return start - starts[0] + (&start - starts) * kLineCost <
                                         part * cost_;
                                }) -
           starts;
  }

  const Sparse& a_;
  std::uint64_t count_;
  std::uint64_t cost_;
};

// `a` with other lines.
inline Sparse with_lines(Sparse a, const std::uint64_t* offsets, std::uint64_t lines) {
  a.lines = lines;
  a.starts = offsets;
  a.ends = offsets + 1;
  return a;
}

// For CSC, where any line may add to any row of the result.
void scatter_in_parts(const ProductJob& job, std::uint64_t work, unsigned threads);

}  // namespace mvd::core
