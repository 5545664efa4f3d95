#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "memory/mapping.h"
#include "table/spec.h"

namespace mvd::core {

// Narrow rows share a lock up to this size: more would make hot neighbours wait for each other,
// less would make ranges take a lock every few bytes.
inline constexpr std::uint64_t kMatrixBlockBytes = 256;

struct TableHeader {
  SegmentHeader segment{SegmentKind::kTable};
  Spec spec{};
  std::atomic<std::uint32_t> removed = 0;
  alignas(64) std::atomic<std::uint64_t> repairs = 0;
};

// Where everything is in a table's segment: header, stripes, slots, rows. Each process works it out
// from the spec and trusts nothing in the header, which any writer could damage.
//
// A block is what one lock covers: a few narrow rows, one row, or chunks of an array or of a
// very wide row.
struct Layout {
  explicit Layout(const Spec& spec);

  std::uint64_t row_bytes;
  std::uint64_t data_bytes;
  unsigned block_shift = 0;          // a block has 2^block_shift rows
  std::uint64_t blocks_per_row = 1;  // above 1 only if rows are cut into chunks
  std::size_t block_bytes;
  std::size_t commit_bytes;  // what a range writes at a time: a block, or a chunk of one

  std::size_t stripe_count = 0;  // a power of two; 0 for a hogwild table
  std::size_t slot_count = 0;
  std::size_t slot_bytes = 0;

  std::size_t stripes_offset = sizeof(TableHeader);
  std::size_t slots_offset;
  std::size_t data_offset;
  std::size_t segment_bytes;
};

}  // namespace mvd::core
