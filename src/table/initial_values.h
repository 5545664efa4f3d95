#pragma once

#include <cstddef>

#include "table/spec.h"

namespace mvd::core {

// Gives a new table's rows, which are zero, the values that its spec asks for.
void fill_initial_values(const Spec& spec, std::byte* data, unsigned threads);

// What a key that was never written reads as.
void fill_initial_row(const Spec& spec, std::uint64_t key, std::byte* row);

}  // namespace mvd::core
