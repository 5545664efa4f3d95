#pragma once

#include <string_view>

#include "store/spec.h"

namespace mvd::core {

// Null for an empty name. Throws if there is no such optimizer.
const Optimizer* find_optimizer(std::string_view table, std::string_view name);

// Throws what is wrong with `given`.
Spec checked_spec(std::string_view table, const mvd_table_spec& given);

}  // namespace mvd::core
