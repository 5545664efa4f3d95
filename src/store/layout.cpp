#include "store/layout.h"

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "shm/stripes.h"
#include "simd/prefetch.h"
#include "store/key_index.h"

namespace mvd::core {
namespace {

using boost::alignment::align_up;

constexpr std::uint64_t kMostStripes = 1 << kStripeBits;
constexpr std::uint64_t kLargestChunkedBlock = 16 << 10;

// Keeps a row and its state from sharing their low address bits, and so their sets in the cache.
constexpr std::uint64_t kPartStagger = 17 * kCacheLine;

constexpr std::uint64_t kFewestSlots = 64;
constexpr std::uint64_t kMostSlots = 1024;
static_assert(kMostSlots < kHolderMask);

}  // namespace

Layout::Layout(const Spec& spec)
    : codec(element_of(spec.type), spec.stored),
      row_bytes(spec.cols * element_bytes(spec.type)),
      data_bytes(spec.rows * row_bytes),
      states(std::max<std::uint64_t>(spec.workers, 1)) {
  cut_into_blocks(spec);
  place_body(spec);
  if (spec.locking == MVD_LOCKED) {
    // Stripes and slots each take at most 1/64 of the payload, unless the table is small.
    const std::uint64_t blocks = (((spec.rows - 1) >> block_shift) + 1) * blocks_per_row;
    const std::uint64_t share = std::max<std::uint64_t>(data_bytes / 64, 4096);
    stripe_count = std::min({std::bit_ceil(blocks), std::bit_floor(share / 8), kMostStripes});
    slot_bytes = sizeof(Slot) + record_bytes;
    slot_count = std::clamp(share / slot_bytes, std::min(kFewestSlots, 8 * blocks), kMostSlots);
  }

  slots_offset = align_up(stripes_offset + stripe_count * sizeof(Stripe), kCacheLine);
  data_offset = align_up(slots_offset + slot_count * slot_bytes, 4096);
  segment_bytes = align_up(data_offset + body_bytes, 4096);
}

void Layout::cut_into_blocks(const Spec& spec) {
  // Streaming through chunks is a third faster with few locks, since each drains the store buffer;
  // but a small array should not have so few that its writers meet.
  const std::uint64_t chunked_block =
      std::clamp(std::bit_floor(data_bytes / 256), kChunkBytes, kLargestChunkedBlock);
  if (row_bytes > kMaxRecordBytes) {
    block_bytes = chunked_block;
    blocks_per_row = (row_bytes + block_bytes - 1) / block_bytes;
  } else {
    const std::uint64_t target = spec.kind == MVD_KIND_ARRAY ? chunked_block : kMatrixBlockBytes;
    while (spec.kind != MVD_KIND_KEYED && row_bytes << (block_shift + 1) <= target) ++block_shift;
    block_bytes = row_bytes << block_shift;
  }
  const bool has_chunks = spec.kind == MVD_KIND_ARRAY || blocks_per_row > 1;
  commit_bytes = has_chunks ? kChunkBytes : block_bytes;
  row_value_commit_bytes = has_chunks ? kChunkBytes : row_bytes;
}

void Layout::place_body(const Spec& spec) {
  const std::uint64_t commit = std::min(commit_bytes, data_bytes);
  record_bytes = redo_bytes(commit);
  if (const Optimizer* optimizer = spec.optimizer()) {
    parts = optimizer->part_count();
    record_bytes *= 1 + parts;
    if (optimizer->row_value != nullptr) {
      values_per_row = blocks_per_row > 1 ? (row_bytes + kChunkBytes - 1) / kChunkBytes : 1;
      record_bytes +=
          redo_bytes((spec.kind == MVD_KIND_ARRAY ? commit / row_bytes : 1) * sizeof(double));
    }
  }
  const std::uint64_t stagger = parts > 0 ? kPartStagger : 0;
  state_offset = align_up(codec.stored_bytes(data_bytes), kCacheLine) + stagger;
  part_stride = align_up(data_bytes, kCacheLine) + stagger;
  row_values_offset = part_offset(states, 0);
  row_values_stride = align_up(spec.rows * values_per_row * sizeof(double), kCacheLine);
  index_offset = row_value_offset(states, 0);
  body_bytes = index_offset;
  if (spec.kind == MVD_KIND_KEYED) {
    body_bytes += KeyIndex::bytes_for(spec.rows);
    record_bytes = std::max(record_bytes, KeyIndex::kRedoBytes);
  }
}

Layout::Position Layout::position_of(std::uint64_t offset) const {
  // Blocks are counted afresh in each row that is cut into chunks, and otherwise run on.
  const std::uint64_t period = blocks_per_row > 1 ? row_bytes : data_bytes;
  const std::uint64_t within = offset % period;
  return {offset / period * blocks_per_row + within / block_bytes, within % block_bytes,
          period - within};
}

}  // namespace mvd::core
