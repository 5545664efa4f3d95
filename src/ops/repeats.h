#pragma once

#include <cstdint>
#include <span>

#include "store/ids.h"

namespace mvd::core {

// A call's ids, with the positions of each linked in order.
struct Repeats {
  static constexpr std::uint32_t kEnd = UINT32_MAX;

  std::span<const std::uint64_t> distinct;  // in order of last appearance
  std::span<const std::uint32_t> first;     // a position for each of `distinct`
  std::span<const std::uint32_t> next;      // for each position, the next one with its id, or kEnd
};

// The same the other way round.
struct Places {
  std::span<const std::uint64_t> distinct;  // in order of first appearance
  std::span<const std::uint32_t> of;        // for each position, its id's among `distinct`
};

// All take at most kMaxStepIds. A result lasts until this thread calls any of them again.
Repeats find_repeats(Ids ids);
Repeats without_repeats(std::uint64_t first_id, std::size_t count);
// The ids are below `rows`, which has 32 bits.
Places find_places(Ids ids, std::uint64_t rows);
// Of the distinct ids alone, each at its place. Those stay valid.
Repeats without_repeats(const Places& places);

}  // namespace mvd::core
