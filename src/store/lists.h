// Checks of the arrays that a caller hands in.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mvd::core {

inline bool is_null_or_misaligned(const void* pointer, std::size_t size) {
  return pointer == nullptr || (reinterpret_cast<std::uintptr_t>(pointer) & (size - 1)) != 0;
}

// Throws unless it is a list of integers that can be read, or was left zero. `what` names it.
void check_optional_list(const mvd_rows& list, std::string_view what);

// Throws unless the list rises, or stays level, from 0 to `count`, which is a number of `things`.
void check_offsets(const mvd_rows& list, std::uint64_t count, std::string_view what,
                   std::string_view things);

}  // namespace mvd::core
