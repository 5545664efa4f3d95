// The inner loops of a search, for this CPU. Their values are of a floating type.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace mvd::core {

// Whether a sum of squares has neither overflowed nor lost digits to underflow.
template <class T>
bool has_usual_square(T square) {
  using Limits = std::numeric_limits<T>;
  return square >= Limits::min() / Limits::epsilon() && square <= Limits::max();
}

// Higher is better: the dot product; that over the row's norm, or 0; or minus the squared distance.
// A row's score has the same bits wherever it lies.
void score_rows(mvd_type type, mvd_metric metric, const std::byte* query, const std::byte* rows,
                std::size_t count, std::size_t cols, std::byte* scores);

void square_norms(mvd_type type, const std::byte* rows, std::size_t count, std::size_t cols,
                  std::byte* squares);

// A panel has so many bytes of queries side by side, for one column after another.
inline constexpr std::size_t kPanelBytes = 256;

// A row's estimate for a query is their dot product times the row's factor, plus its term.
struct Screening {
  const std::byte* panel;
  const std::byte* least;  // for each place of the panel
  std::size_t queries;     // that the panel has
  const std::byte* rows;
  std::size_t count;
  std::size_t cols;
  const std::byte* factors;
  const std::byte* terms;
};
struct Candidate {
  std::uint32_t row;
  std::uint32_t query;
  double estimate;
};
// Appends those whose estimate is not below their query's least.
void screen_rows(mvd_type type, const Screening& asked, std::vector<Candidate>& candidates);

}  // namespace mvd::core
