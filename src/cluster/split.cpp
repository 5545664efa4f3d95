#include "cluster/split.h"

#include <cstring>

#include "store/ids.h"
#include "store/sharding.h"

namespace mvd::core {

std::byte* Portion::gather(const RowArray& from, std::byte* packed) const {
  for (const auto [position, count] : stretches)
    packed = std::copy_n(from.data + position * from.row_bytes, count * from.row_bytes, packed);
  return packed;
}

const std::byte* Portion::scatter(const std::byte* packed, const RowArray& to) const {
  for (const auto [position, count] : stretches) {
    std::copy_n(packed, count * to.row_bytes, to.data + position * to.row_bytes);
    packed += count * to.row_bytes;
  }
  return packed;
}

std::vector<Portion> split_rows(const Spec& table, std::size_t shards, const mvd_rows& rows,
                                std::uint64_t position, bool with_stretches) {
  std::vector<Portion> portions(shards);
  if (shards == 1) {
    portions[0] = {rows, {}, {{position, rows.count}}};
    return portions;
  }
  const Sharding sharding(table, shards);
  if (has_ids(rows) || table.kind == MVD_KIND_KEYED) {
    for (Portion& portion : portions) {
      portion.ids.reserve(rows.count / shards * 5 / 4);
      portion.stretches.reserve(rows.count / shards * 5 / 4);
    }
    for (std::uint64_t i = 0; i < rows.count; ++i) {
      const std::uint64_t id = id_at(rows, i);
      Portion& portion = portions[sharding.shard_of(id)];
      portion.ids.push_back(sharding.in_shard(id));
      portion.stretches.push_back({position + i, 1});
    }
    for (Portion& portion : portions)
      portion.rows = mvd_unsigned_ids64(portion.ids.data(), portion.ids.size());
    return portions;
  }
  const std::uint64_t end = rows.first + rows.count;
  for (std::size_t shard = 0; shard < shards; ++shard) {
    const std::uint64_t first = sharding.rows_before(rows.first, shard);
    portions[shard].rows = mvd_range(first, sharding.rows_before(end, shard) - first);
  }
  for (std::uint64_t id = rows.first, next = 0; with_stretches && id < end; id = next) {
    next = std::min(end, (id | (sharding.block_rows() - 1)) + 1);
    portions[sharding.shard_of(id)].stretches.push_back({position + (id - rows.first), next - id});
  }
  return portions;
}

}  // namespace mvd::core
