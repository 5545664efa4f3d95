#pragma once

#include <cstdint>
#include <map>

#include "shm/segment.h"
#include "shm/stripes.h"

namespace mvd::core {

// Where a segment's memory is, in the kernel's words.
struct Pages {
  std::map<unsigned, std::uint64_t> bytes_by_node;  // empty if the kernel knows no nodes
  std::uint64_t huge_bytes = 0;
};

// Touches every page of the extents, since the kernel reports only those that a mapping has met.
Pages find_pages(const Segment& segment, std::span<const Extent> extents);

}  // namespace mvd::core
