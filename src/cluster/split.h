// Splitting a call's rows by shard.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "store/spec.h"

namespace mvd::core {

// An array of the caller's that has so many bytes for each row of a call.
struct RowArray {
  std::byte* data;
  std::uint64_t row_bytes;
};

// One shard's rows among those of a call, in the call's order.
struct ShardRows {
  // Rows that follow each other in the call.
  struct Stretch {
    std::uint64_t position;
    std::uint64_t count;
  };

  // Between an array and a packed copy of this shard's part of it. Both return the copy's end.
  std::byte* gather(const RowArray& from, std::byte* packed) const;
  const std::byte* scatter(const std::byte* packed, const RowArray& to) const;

  mvd_rows rows = {};  // as the shard numbers them
  std::vector<std::uint64_t> ids = {};
  std::vector<Stretch> stretches = {};
};

// One for each shard. `rows` are checked, a range or ids, and start at `position` in their call.
// Without `with_stretches`, a range of a matrix takes no time.
std::vector<ShardRows> split_rows(const Spec& table, std::size_t shards, const mvd_rows& rows,
                                  std::uint64_t position, bool with_stretches);

}  // namespace mvd::core
