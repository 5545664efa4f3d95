#include "shm/placement.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

// By mvd_placement.
constexpr std::array<std::string_view, 4> kPlacementNames = {"default", "interleaved",
                                                             "node:", "partitioned"};

}  // namespace

std::string placement_name(const Placement& placement) {
  const std::string name(kPlacementNames.at(placement.form));
  return placement.form == MVD_PLACEMENT_NODE ? name + std::to_string(placement.node) : name;
}

Placement parse_placement(std::string_view text) {
  if (const std::string_view prefix = kPlacementNames[MVD_PLACEMENT_NODE];
      text.starts_with(prefix)) {
    const char* const end = text.data() + text.size();
    std::uint32_t node = 0;
    const auto [stop, error] = std::from_chars(text.data() + prefix.size(), end, node);
    if (error == std::errc() && stop == end && node < kMaxNodes) return {MVD_PLACEMENT_NODE, node};
  } else if (const auto* const found = std::ranges::find(kPlacementNames, text);
             found != kPlacementNames.end()) {
    return {static_cast<mvd_placement>(found - kPlacementNames.begin())};
  }
  fail(MVD_INVALID,
       "the placement {} is unknown; use interleaved, partitioned, or node:N with a NUMA node's "
       "number",
       shown_text(text));
}

RowRange partition_of(std::uint64_t rows, const NodeSet& nodes, unsigned node) {
  if (node >= nodes.size() || !nodes[node]) return {0, 0};
  const std::uint64_t parts = nodes.count();
  const std::uint64_t before = parts - (nodes >> node).count();
  const std::uint64_t first = rows * before / parts;
  return {first, rows * (before + 1) / parts - first};
}

}  // namespace mvd::core
