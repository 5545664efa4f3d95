#pragma once

#include <cstddef>

#include "table/spec.h"

namespace mvd::core {

// Gives a new table's rows, which are zero, the values that its spec asks for.
void fill_initial_values(const Spec& spec, std::byte* data, unsigned threads);

}  // namespace mvd::core
