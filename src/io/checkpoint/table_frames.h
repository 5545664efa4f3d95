// What the writer and the reader of a table's frames share.
#pragma once

#include <cstdint>

#include "ops/records.h"

namespace mvd::core {

// The top two bits of a frame's count say what it has. With neither, that is records.
inline constexpr std::uint64_t kPlacesFrame = std::uint64_t{1} << 62;  // of the next one's records
inline constexpr std::uint64_t kWaitingFrame = std::uint64_t{2} << 62;
inline constexpr std::uint64_t kVacantFrame = std::uint64_t{3} << 62;  // rows that have no key now
inline constexpr std::uint64_t kFrameKinds = kVacantFrame;

// In elements.
struct StoredRun {
  std::uint64_t first;
  std::uint64_t count;
};
// Where a key was in its daemon. It only tells which earlier record a later one replaces.
using StoredRow = std::uint32_t;

// The run as one operation takes it: whole rows, or a part of one.
inline Records records_of(const Layout& layout, Run run, std::span<std::byte> bytes) {
  const std::uint64_t row = run.begin / layout.row_bytes;
  const std::uint64_t start = row * layout.row_bytes;
  if (run.bytes() < layout.row_bytes)
    return {mvd_range(row, 1), {run.begin - start, run.end - start}, bytes};
  return {mvd_range(row, run.bytes() / layout.row_bytes), {0, layout.row_bytes}, bytes};
}

}  // namespace mvd::core
