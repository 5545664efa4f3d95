#pragma once

#include <algorithm>

#include "store/record.h"
#include "store/sharding.h"

namespace mvd::core {

// Where the values of a shard lie in a matrix or array that is put together from it and others. If
// the `table` is a shard itself, that is where they are.
class ShardRuns {
 public:
  ShardRuns(const Spec& table, const Spec& shard)
      : share_(table.share.shards > 1 ? Spec::Share() : shard.share),
        sharding_(table, share_.shards),
        rows_(table.rows),
        row_bytes_(table.cols * element_bytes(table.type)) {}

  // Calls visit(in the shard, in the table) for each part of `block` that lies together in both. A
  // shard may have rows that the table lacks, which are left out.
  void for_each(Run block, const auto& visit) const {
    if (share_.shards == 1) return visit(block, block);
    for (Run run{block.begin, block.begin}; (run.begin = run.end) < block.end;) {
      const std::uint64_t row = run.begin / row_bytes_;
      const std::uint64_t id = sharding_.in_table(row, share_.shard);
      if (id >= rows_) return;
      const std::uint64_t together = sharding_.block_rows() - row % sharding_.block_rows();
      run.end = std::min(block.end, (row + std::min(together, rows_ - id)) * row_bytes_);
      const std::uint64_t shift = (id - row) * row_bytes_;
      visit(run, Run{run.begin + shift, run.end + shift});
    }
  }

 private:
  Spec::Share share_;
  Sharding sharding_;
  std::uint64_t rows_;
  std::uint64_t row_bytes_;
};

}  // namespace mvd::core
