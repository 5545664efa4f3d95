// Creating and opening a table on all the daemons of a cluster. Its shards share a random id, so
// that those of different tables, or a new one in the place of one that was lost, never pass for a
// whole.
#pragma once

#include <memory>
#include <string>

#include "cluster/sharded_table.h"

namespace mvd::core {

using ShardedTablePtr = std::shared_ptr<const ShardedTable>;

ShardedTablePtr ensure_sharded(const Cluster& cluster, const std::string& name, const Spec& spec);

// `more` is added to each daemon's request: the job or the owner, if not the cluster's.
ShardedTablePtr open_sharded(const Cluster& cluster, const std::string& name, mvd_access access,
                             const Json& more = Json::object());

// A table of zeros that nobody else sees. `request` is a draft's, but for the spec.
ShardedTablePtr draft_sharded(const Cluster& cluster, const Spec& spec, Json request);
// `request` is a publish's, but for the draft.
void publish_sharded(const ShardedTable& draft, Json request);

}  // namespace mvd::core
