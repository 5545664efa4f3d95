#include "table/layout.h"

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "kernels/prefetch.h"
#include "memory/stripes.h"

namespace mvd::core {
namespace {

using boost::alignment::align_up;

constexpr std::uint64_t kMostStripes = 1 << kStripeBits;
constexpr std::uint64_t kLargestChunkedBlock = 16 << 10;

constexpr std::uint64_t kFewestSlots = 64;
constexpr std::uint64_t kMostSlots = 1024;
static_assert(kMostSlots < kHolderMask);

}  // namespace

Layout::Layout(const Spec& spec)
    : row_bytes(spec.cols * element_bytes(spec.type)), data_bytes(spec.rows * row_bytes) {
  // Streaming through chunks is a third faster with few locks, since each drains the store buffer;
  // but a small array should not have so few that its writers meet.
  const std::uint64_t chunked_block =
      std::clamp(std::bit_floor(data_bytes / 256), kChunkBytes, kLargestChunkedBlock);
  if (row_bytes > kMaxRecordBytes) {
    block_bytes = chunked_block;
    blocks_per_row = (row_bytes + block_bytes - 1) / block_bytes;
  } else {
    const std::uint64_t target = spec.kind == MVD_ARRAY ? chunked_block : kMatrixBlockBytes;
    while (row_bytes << (block_shift + 1) <= target) ++block_shift;
    block_bytes = row_bytes << block_shift;
  }
  commit_bytes = spec.kind == MVD_ARRAY || blocks_per_row > 1 ? kChunkBytes : block_bytes;

  if (spec.locking == MVD_LOCKED) {
    // Stripes and slots each take at most 1/64 of the payload, unless the table is small.
    const std::uint64_t blocks = (((spec.rows - 1) >> block_shift) + 1) * blocks_per_row;
    const std::uint64_t share = std::max<std::uint64_t>(data_bytes / 64, 4096);
    stripe_count = std::min({std::bit_ceil(blocks), std::bit_floor(share / 8), kMostStripes});
    slot_bytes = sizeof(Slot) + align_up(std::min(commit_bytes, data_bytes), kCacheLine);
    slot_count = std::clamp(share / slot_bytes, std::min(kFewestSlots, 8 * blocks), kMostSlots);
  }

  slots_offset = align_up(stripes_offset + stripe_count * sizeof(Stripe), kCacheLine);
  data_offset = align_up(slots_offset + slot_count * slot_bytes, 4096);
  segment_bytes = align_up(data_offset + data_bytes, 4096);
}

}  // namespace mvd::core
