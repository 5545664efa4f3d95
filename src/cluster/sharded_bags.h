// Pooled lookup on a sharded table: each shard pools its own ids of each bag.
#pragma once

#include "cluster/sharded_table.h"

namespace mvd::core {

// Both take checked arguments.
void pool(const ShardedTable& table, const Bags& bags, std::byte* out);
void step(const ShardedTable& table, const Bags& bags, const std::byte* gradients,
          const Method& method);

}  // namespace mvd::core
