#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/limits.h"
#include "shm/mapping.h"
#include "shm/stripes.h"
#include "store/record.h"
#include "store/spec.h"

namespace mvd::core {

// Short rows share a lock up to this size: more would make hot neighbours wait for each other,
// less would make ranges take a lock every few bytes.
inline constexpr std::uint64_t kMatrixBlockBytes = 256;

// What a keyed table knows of its keys besides their records.
struct KeyHistory {
  enum Sign : std::uint8_t { kSigned = 1, kPastSigned = 2 };

  [[nodiscard]] bool has_signed_keys() const { return signs == kSigned; }
  // Other threads and processes may be adding too.
  void add(const KeyHistory& more);

  std::uint64_t removals = 0;  // by erasure or eviction
  std::uint64_t evictions = 0;
  std::uint64_t refusals = 0;  // of calls, for want of room
  std::uint64_t signs = 0;     // of the integers that were written as keys
};

// For which of a follower's instants one of its copies stands. Any other table stands for all.
struct Tenure {
  static constexpr std::uint64_t kNever = UINT64_MAX;

  [[nodiscard]] bool covers(std::uint64_t instant) const {
    return since <= instant && instant < until;
  }

  std::atomic<std::uint64_t> since = 0;  // kNever while the copy is being changed
  std::atomic<std::uint64_t> until = kNever;
};

struct TableHeader {
  SegmentHeader segment{SegmentKind::kTable};
  std::uint64_t shape = 0;   // a hash of what the layout follows from
  std::uint64_t salt = 0;    // of the keys' hash, so that no choice of keys is slow in every table
  std::int64_t created = 0;  // as Usage counts time
  NodeSet partitions = {};   // empty unless its rows are partitioned
  std::atomic<std::uint32_t> removed = 0;
  Tenure tenure = {};
  alignas(64) std::atomic<std::uint64_t> repairs = 0;
  KeyHistory history = {};  // without the removals and evictions that the index has counted
  Gate gate = {};
};

// How often a record of 16-bit values has been rounded stochastically. It wraps.
using Roundings = std::uint16_t;

// How much of a keyed table has memory.
struct Room {
  [[nodiscard]] bool covers(const Room& other) const {
    return rows >= other.rows && cells >= other.cells && lines >= other.lines;
  }

  std::uint64_t rows = 0;
  std::uint64_t cells = 0;  // for what long strings have beyond their heads
  std::uint64_t lines = 0;  // in each part of the keys that wait
};

// Where everything is in a table's segment: header, stripes, slots, then the body: rows, optimizer
// state, roundings, usage, marks, index. Each process works it out from the spec and trusts nothing
// in the header, which any writer could damage.
//
// A block is what one lock covers: a few short rows, one row, or chunks of an array or of a
// very wide row. Rows and blocks are measured in the type that the table computes in.
struct Layout {
  explicit Layout(const Spec& spec);

  struct Position {
    std::uint64_t block;
    std::uint64_t skipped;  // bytes of that block that lie before the offset
    std::uint64_t run;      // bytes from the offset on whose blocks follow each other evenly
  };
  [[nodiscard]] Position position_of(std::uint64_t offset) const;

  [[nodiscard]] std::uint64_t block_count() const {
    return (((rows - 1) >> block_shift) + 1) * blocks_per_row;
  }
  [[nodiscard]] Run run_of_block(std::uint64_t block) const {
    if (blocks_per_row == 1)
      return {block * block_bytes, std::min((block + 1) * block_bytes, data_bytes)};
    const std::uint64_t start = block / blocks_per_row * row_bytes;
    const std::uint64_t begin = start + block % blocks_per_row * block_bytes;
    return {begin, std::min(begin + block_bytes, start + row_bytes)};
  }

  // From the start of the body. A part of the state is shaped as the rows are.
  [[nodiscard]] std::uint64_t part_offset(std::uint64_t worker, std::size_t part) const {
    return state_offset + (worker * parts + part) * part_stride;
  }
  [[nodiscard]] std::uint64_t row_value_offset(std::uint64_t worker, std::uint64_t row) const {
    return row_values_offset + worker * row_values_stride + row * values_per_row * sizeof(double);
  }

  // How many rows, or chunks of wide rows, lie before that offset.
  [[nodiscard]] std::uint64_t records_before(std::uint64_t offset) const {
    if (blocks_per_row == 1) return offset / row_bytes;
    return offset / row_bytes * chunks_per_row() + offset % row_bytes / kChunkBytes;
  }
  [[nodiscard]] std::uint64_t chunks_per_row() const {
    return blocks_per_row > 1 ? (row_bytes + kChunkBytes - 1) / kChunkBytes : 1;
  }

  // The pages of the segment that a table needs with that much ready, in rising order. Only if
  // it grows is that less than all.
  [[nodiscard]] std::vector<Extent> extents_for(const Room& ready) const;
  [[nodiscard]] std::uint64_t bytes_for(const Room& ready) const;
  // About what each row adds to that.
  [[nodiscard]] std::uint64_t bytes_per_row() const;

  [[nodiscard]] Room most() const { return {rows, cells, lines}; }

  Codec codec;
  bool grows;  // also with a capacity, if it has strings or keys that wait
  bool has_usage;
  std::uint64_t rows;   // that there are places for
  std::uint64_t cells;  // 0 unless it has strings
  std::uint64_t lines;  // 0 unless it admits
  std::uint64_t row_bytes;
  std::uint64_t stride;  // of the rows as they are stored
  std::uint64_t data_bytes;
  unsigned block_shift = 0;          // a block has 2^block_shift rows
  std::uint64_t blocks_per_row = 1;  // above 1 only if rows are cut into chunks
  std::size_t block_bytes;
  std::size_t commit_bytes;            // what a range writes at a time: a block, or a chunk of one
  std::size_t row_value_commit_bytes;  // the same with row values, of which a matrix commits one

  std::uint64_t states;  // copies of the optimizer's state
  std::size_t parts = 0;
  std::uint64_t state_offset;
  std::uint64_t part_stride;
  std::uint64_t values_per_row = 0;  // above 1 if rows are cut into chunks, which each have one
  std::uint64_t row_values_offset;
  std::uint64_t row_values_stride;
  std::uint64_t roundings_offset;
  std::uint64_t usage_offset;
  std::uint64_t marks_offset;
  std::uint64_t index_offset;
  std::uint64_t body_bytes;
  std::size_t record_bytes;  // the most that one commit needs of a redo buffer

  std::size_t stripe_count = 1;  // a power of two
  std::size_t slot_count = 0;
  std::size_t slot_bytes = 0;

  std::size_t stripes_offset = sizeof(TableHeader);
  std::size_t slots_offset;
  std::size_t data_offset;
  std::size_t segment_bytes;

 private:
  void cut_into_blocks(const Spec& spec);
  void place_body(const Spec& spec);
};

}  // namespace mvd::core
