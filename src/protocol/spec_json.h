#pragma once

#include <string_view>

#include "protocol/control.h"
#include "store/spec.h"

namespace mvd::core {

Json spec_to_json(const Spec& spec);

// Checks it as checked_spec does.
Spec spec_from_json(std::string_view table, const Json& json);

}  // namespace mvd::core
