#pragma once

#include <string_view>

#include "store/spec.h"
#include "transport/channel.h"

namespace mvd::core {

Json spec_to_json(const Spec& spec);

// Checks it as checked_spec does.
Spec spec_from_json(std::string_view table, const Json& json);

}  // namespace mvd::core
