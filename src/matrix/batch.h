// Batches, and their image: the form that they, and published sparse matrices, have in memory.
#pragma once

#include <mvd/mvd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "matrix/sparse.h"
#include "shm/mapping.h"

namespace mvd::core {

// It owns nothing.
struct BatchSlot {
  enum List { kIds, kSequences, kSubsequences, kLists };

  std::variant<std::monostate, Dense, Sparse> value = {};
  std::array<mvd_rows, kLists> lists = {};  // one that is absent is all zero
};

// Throws unless its lists agree with each other and with its value.
void check_slot(const BatchSlot& slot);

// What says the sizes of a slot's arrays.
struct SlotRecord {
  std::int32_t form;  // of mvd_matrix
  bool has_labels;
  bool has_label_offsets;
  bool has_query_ids;
  std::uint64_t labels;
  SparseShape shape;
  std::uint64_t indices;
  std::array<std::int32_t, BatchSlot::kLists> list_forms;
  std::array<std::uint64_t, BatchSlot::kLists> list_counts;
};

SlotRecord record_of(const BatchSlot& slot);
std::vector<SlotRecord> records_of(std::span<const BatchSlot> slots);

struct ImageHeader {
  SegmentHeader segment{SegmentKind::kBatch};
  std::atomic<std::uint32_t> outdated = 0;  // set by the daemon
  std::uint64_t slots = 0;
};

// An image is the header, a record for each slot, and then the arrays, each starting a cache line.
std::uint64_t image_bytes(std::span<const SlotRecord> slots);
void write_image(std::span<const BatchSlot> slots, std::byte* image);

// The same in two steps: all but the arrays, and where those go. Each slot has its values, indices,
// offsets, the three arrays of Labels, and lists, of which some are empty.
void format_image(std::span<const SlotRecord> slots, std::byte* image);
std::vector<std::span<std::byte>> image_arrays(std::span<const SlotRecord> slots, std::byte* image);

// The slots point into the image. Throws if its arrays do not lie inside it.
std::vector<BatchSlot> read_image(std::span<std::byte> image);

}  // namespace mvd::core
