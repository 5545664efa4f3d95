#include "store/sharding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>

#include "base/error.h"
#include "base/limits.h"

namespace mvd::core {

std::uint64_t Sharding::hash_of(std::uint64_t word) { return XXH3_64bits(&word, sizeof word); }

Spec shard_spec(Spec table, std::uint32_t shard, std::uint32_t shards, std::uint64_t table_id) {
  if (shard >= shards || shards > kMaxShards)
    fail(MVD_INVALID, "there is no shard {} of {}", shard, shards);
  if (shards == 1) return table;
  const std::uint64_t bound = table.eviction.max_keys > 0 ? table.eviction.max_keys : table.rows;
  if (table.evicts() && bound > 0 && bound < shards)
    fail(MVD_INVALID, "the table evicts at {} keys, but each of {} shards needs one", bound,
         shards);
  table.share = {shard, shards, table.rows, table_id};
  if (table.kind == MVD_KIND_KEYED) {
    // Keys fall unevenly. With seven standard deviations, a shard is short of room once in 10^11.
    const std::uint64_t mean = table.rows / shards + 1;
    const auto spare = static_cast<std::uint64_t>(7 * std::sqrt(static_cast<double>(mean))) + 16;
    table.rows = std::min(table.rows, mean + spare);
  } else {
    // A table cannot be empty, so a shard that gets no row has one that nobody reads.
    table.rows = std::max<std::uint64_t>(1, Sharding(table, shards).rows_before(table.rows, shard));
  }
  return table;
}

Spec table_spec(Spec shard) {
  shard.rows = shard.table_rows();
  shard.share = {};
  shard.most_keys = 0;
  return shard;
}

}  // namespace mvd::core
