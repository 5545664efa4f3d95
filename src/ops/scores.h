// The inner loops of a search, for this CPU. Their values are of a floating type.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>

namespace mvd::core {

// Higher is better: the dot product; that over the row's norm, or 0; or minus the squared distance.
// A row's score has the same bits wherever it lies.
void score_rows(mvd_type type, mvd_metric metric, const std::byte* query, const std::byte* rows,
                std::size_t count, std::size_t cols, std::byte* scores);

void square_norms(mvd_type type, const std::byte* rows, std::size_t count, std::size_t cols,
                  std::byte* squares);

// Estimates of scores: values[i] * factors[i] + terms[i].
struct Estimates {
  const std::byte* values;
  const std::byte* factors;
  const std::byte* terms;
  std::size_t count;
};
// The position of the first from `first` on that is not below `least`, or else the count.
std::size_t next_not_below(mvd_type type, const Estimates& estimates, std::size_t first,
                           double least);

}  // namespace mvd::core
