#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "store/ids.h"

namespace mvd::core {

// Positions of equal ids, linked in order. Unlike find_repeats it takes no branch, at the price
// that an id may get several chains; the earlier one then holds only earlier positions.
struct Chains {
  static constexpr std::size_t kMostIds = 1024;
  static constexpr std::uint16_t kEnd = 0;  // which follows no position

  // It is too large for a small stack.
  static Chains& of_thread();

  // The ids are rows of a table.
  void link(Ids given);

  std::size_t count;
  std::array<std::uint64_t, kMostIds> ids;  // of each chain, in order of first appearance
  std::array<std::uint16_t, kMostIds> first;
  std::array<std::uint16_t, kMostIds + 1> next;  // for each position; the last is a dump
  std::array<std::uint64_t, kMostIds> cells;     // the hash table of link()
};

}  // namespace mvd::core
