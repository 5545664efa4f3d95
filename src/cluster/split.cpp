#include "cluster/split.h"

#include <cstring>

#include "store/ids.h"
#include "store/sharding.h"

namespace mvd::core {

std::byte* ShardRows::gather(const RowArray& from, std::byte* packed) const {
  for (const auto [position, count] : stretches)
    packed = std::copy_n(from.data + position * from.row_bytes, count * from.row_bytes, packed);
  return packed;
}

const std::byte* ShardRows::scatter(const std::byte* packed, const RowArray& to) const {
  for (const auto [position, count] : stretches) {
    std::copy_n(packed, count * to.row_bytes, to.data + position * to.row_bytes);
    packed += count * to.row_bytes;
  }
  return packed;
}

std::vector<ShardRows> split_rows(const Spec& table, std::size_t shards, const mvd_rows& rows,
                                  std::uint64_t position, bool with_stretches) {
  std::vector<ShardRows> all(shards);
  if (shards == 1) {
    all[0] = {rows, {}, {{position, rows.count}}};
    return all;
  }
  const Sharding sharding(table, shards);
  if (has_ids(rows) || table.kind == MVD_KIND_KEYED) {
    for (ShardRows& own : all) {
      own.ids.reserve(rows.count / shards * 5 / 4);
      own.stretches.reserve(rows.count / shards * 5 / 4);
    }
    for (std::uint64_t i = 0; i < rows.count; ++i) {
      const std::uint64_t id = id_at(rows, i);
      ShardRows& own = all[sharding.shard_of(id)];
      own.ids.push_back(sharding.in_shard(id));
      own.stretches.push_back({position + i, 1});
    }
    for (ShardRows& own : all) own.rows = listed(table, own.ids);
    return all;
  }
  const std::uint64_t end = rows.first + rows.count;
  for (std::size_t shard = 0; shard < shards; ++shard) {
    const std::uint64_t first = sharding.rows_before(rows.first, shard);
    all[shard].rows = mvd_range(first, sharding.rows_before(end, shard) - first);
  }
  for (std::uint64_t id = rows.first, next = 0; with_stretches && id < end; id = next) {
    next = std::min(end, (id | (sharding.block_rows() - 1)) + 1);
    all[sharding.shard_of(id)].stretches.push_back({position + (id - rows.first), next - id});
  }
  return all;
}

}  // namespace mvd::core
