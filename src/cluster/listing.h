// What users are shown of a daemon's objects.
#pragma once

#include <nlohmann/json.hpp>

#include "protocol/spec_json.h"

namespace mvd::core {

// Of an entry in the daemon's report. Its fields stay in the order that they are printed in.
nlohmann::ordered_json object_report(const Json& entry);

}  // namespace mvd::core
