#pragma once

#include <vector>

#include "cluster/remote_table.h"

namespace mvd::core {

// A table whose rows are dealt out among other tables, as Sharding has it. An operation is split by
// shard, posted to all at once, and merged. The row functions and the listing of keys may take
// several round trips, so posting one waits for it.
class ShardedTable final : public NetworkTable {
 public:
  ShardedTable(std::string name, const Spec& spec, const WaitLimit& limit,
               std::vector<TablePtr> shards);

  void post(Exchange& exchange, const Operation& operation, Done done) const override;
  [[nodiscard]] std::span<const Table* const> gated() const override { return gated_; }
  void post_admitted(Exchange& exchange, const Operation& operation, Done done) const override;

  [[nodiscard]] const std::vector<TablePtr>& shards() const { return shards_; }
  // The order to post in: the mapped ones last, so that they work while the others do.
  [[nodiscard]] const std::vector<std::size_t>& order() const { return order_; }

 private:
  const std::vector<TablePtr> shards_;
  std::vector<std::size_t> order_;
  std::vector<const Table*> gated_;
};

}  // namespace mvd::core
