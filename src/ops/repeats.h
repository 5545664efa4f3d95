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

// Both take at most kMaxStepIds. The result lasts until this thread calls either again.
Repeats find_repeats(Ids ids);
Repeats without_repeats(std::uint64_t first_id, std::size_t count);

}  // namespace mvd::core
