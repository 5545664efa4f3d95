// What users are shown of a daemon's objects.
#pragma once

#include <nlohmann/json.hpp>

#include "cluster/cluster.h"
#include "protocol/spec_json.h"

namespace mvd::core {

// The daemons' reports as one. A table that is not whole has its `missing_shards`.
Json report_of_all(const Cluster& cluster, const control::Request& request, const WaitLimit& limit);

// Of an entry in the daemon's report. Its fields stay in the order that they are printed in.
nlohmann::ordered_json object_report(const Json& entry);

}  // namespace mvd::core
