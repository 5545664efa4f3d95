// The rows that are most like some queries.
#pragma once

#include <vector>

#include "store/row_scan.h"
#include "table/operations.h"

namespace mvd::core {

struct Match {
  double score;  // as score_rows() gives it, with minus infinity for a NaN
  RowName name;
};
// For each query, best first. Equal scores go by their names.
using Matches = std::vector<std::vector<Match>>;

// Of a checked search. Every row that has its key for the whole call is considered.
Matches search(const Execution& on, const op::Search& asked);

// Leaves the best so many, in order, and each name once.
void keep_best(std::vector<Match>& matches, std::size_t count);

// As op::Search leaves them. This stores them if all fit, and returns their size.
std::uint64_t pack_matches(const Spec& spec, const Matches& matches, std::span<std::byte> packed);
// Appends to each query's.
void unpack_matches(const Spec& spec, std::span<const std::byte> packed, Matches& matches);
// That nearly always holds them.
std::uint64_t room_for_matches(const Spec& spec, const op::Search& asked);

}  // namespace mvd::core
