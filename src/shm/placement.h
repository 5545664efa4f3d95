// Which NUMA nodes hold a table, as users ask for it.
#pragma once

#include <mvd/mvd.h>

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/limits.h"

namespace mvd::core {

struct Placement {
  bool operator==(const Placement&) const = default;

  mvd_placement form = MVD_PLACEMENT_DEFAULT;
  std::uint32_t node = 0;
};

// "default", "interleaved", "partitioned" or "node:1".
std::string placement_name(const Placement& placement);
Placement parse_placement(std::string_view text);

using NodeSet = std::bitset<kMaxNodes>;

struct RowRange {
  std::uint64_t first;
  std::uint64_t count;
};

// The rows that `node` holds of a table that is partitioned over `nodes`.
RowRange partition_of(std::uint64_t rows, const NodeSet& nodes, unsigned node);

}  // namespace mvd::core
