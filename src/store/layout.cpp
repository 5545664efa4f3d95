#include "store/layout.h"

#include <unistd.h>

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "shm/stripes.h"
#include "simd/prefetch.h"
#include "store/key_index.h"
#include "store/marks.h"
#include "store/record_format.h"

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

// At least as much as the index and the usage take.
constexpr std::uint64_t kBytesBesideAKey = 88;

std::uint64_t record_bytes_of(const Spec& spec) {
  const Optimizer* const optimizer = spec.optimizer();
  const std::uint64_t row_bytes = spec.cols * element_bytes(spec.type);
  if (optimizer == nullptr) return row_bytes;
  return row_bytes + std::max<std::uint64_t>(spec.workers, 1) *
                         (optimizer->part_count() * row_bytes + sizeof(double));
}

// Shards divide a bound among them, so that together they keep to it.
std::uint64_t rows_of(const Spec& spec) {
  std::uint64_t rows = spec.rows;
  if (spec.grows()) {
    const std::uint64_t most = kMaxTableBytes / (record_bytes_of(spec) + kBytesBesideAKey);
    rows = std::clamp<std::uint64_t>(spec.most_keys, 1, std::min(kMaxKeys, most));
  }
  const std::uint64_t bound =
      spec.eviction.max_keys > 0 ? spec.eviction.max_keys : spec.share.table_rows;
  if (!spec.evicts() || bound == 0) return rows;
  return std::min(rows, (bound + spec.share.shard) / spec.share.shards);
}

}  // namespace

void KeyHistory::add(const KeyHistory& more) {
  std::atomic_ref(removals) += more.removals;
  std::atomic_ref(evictions) += more.evictions;
  std::atomic_ref(refusals) += more.refusals;
  std::atomic_ref(signs) |= more.signs;
}

Layout::Layout(const Spec& spec)
    : codec(spec.codec()),
      grows(spec.grows() || spec.has_strings() || spec.admits()),
      has_usage(spec.evicts()),
      rows(rows_of(spec)),
      cells(spec.has_strings() ? KeyText::most_cells(rows) : 0),
      lines(spec.admits() ? Admission::most_lines(rows, spec.evicts()) : 0),
      row_bytes(spec.cols * element_bytes(spec.type)),
      stride(codec.stored_bytes(row_bytes)),
      data_bytes(rows * row_bytes),
      states(std::max<std::uint64_t>(spec.workers, 1)) {
  cut_into_blocks(spec);
  place_body(spec);
  if (grows) {
    // Few enough that a thousand empty tables fit in 200 MB.
    constexpr std::uint64_t kBytesOfSlots = 64 << 10;
    stripe_count = KeyIndex::kStripesIfGrowing;
    slot_bytes = sizeof(Slot) + record_bytes;
    slot_count = std::max(kBytesOfSlots / slot_bytes, kFewestSlots);
  } else if (spec.locking == MVD_LOCKED) {
    // Stripes and slots each take at most 1/64 of the payload, unless the table is small.
    const std::uint64_t blocks = block_count();
    const std::uint64_t share = std::max<std::uint64_t>(rows * stride / 64, 4096);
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
  record_bytes = redo_bytes(codec.stored_bytes(commit));
  if (const Optimizer* optimizer = spec.optimizer()) {
    parts = optimizer->part_count();
    record_bytes += parts * redo_bytes(commit);
    if (optimizer->row_value != nullptr) {
      values_per_row = chunks_per_row();
      record_bytes +=
          redo_bytes((spec.kind == MVD_KIND_ARRAY ? commit / row_bytes : 1) * sizeof(double));
    }
  }
  const std::uint64_t stagger = parts > 0 ? kPartStagger : 0;
  state_offset = align_up(codec.stored_bytes(data_bytes), kCacheLine) + stagger;
  part_stride = align_up(data_bytes, kCacheLine) + stagger;
  row_values_offset = part_offset(states, 0);
  row_values_stride = align_up(rows * values_per_row * sizeof(double), kCacheLine);
  roundings_offset = row_value_offset(states, 0);
  const std::uint64_t roundings = codec.has_halves() ? rows * chunks_per_row() : 0;
  usage_offset = align_up(roundings_offset + roundings * sizeof(Roundings), kCacheLine);
  marks_offset = align_up(usage_offset + (has_usage ? rows * sizeof(Usage) : 0), kCacheLine);
  const std::uint64_t marks = spec.locking == MVD_LOCKED ? block_count() : 0;
  index_offset = align_up(marks_offset + Marks::bytes_for(marks), kCacheLine);
  body_bytes = index_offset;
  if (spec.kind == MVD_KIND_KEYED) {
    const Extent last = KeyIndex::extents_for(*this, most()).back();
    body_bytes += last.offset + last.bytes;
    record_bytes = std::max(record_bytes, Edit::kRedoBytes);
  }
}

std::vector<Extent> Layout::extents_for(const Room& ready) const {
  // From here on, to round a plane up to huge pages adds less than a quarter.
  constexpr std::uint64_t kLeastHugeBytes = 4 * kHugePageBytes;
  if (!grows) return {{0, segment_bytes}};
  const RecordFormat format(*this);
  std::vector<Extent> planes;
  planes.reserve(format.count() + 1 + KeyIndex::Extents::static_capacity);
  // A lookup that fails reads the first row.
  for (std::size_t plane = 0; plane < format.count(); ++plane)
    planes.push_back(
        format.extent_of(plane, {0, std::max<std::uint64_t>(ready.rows, 1) * row_bytes}));
  planes.push_back({marks_offset, Marks::bytes_for(ready.rows)});
  for (const auto [offset, bytes] : KeyIndex::extents_for(*this, ready))
    planes.push_back({index_offset + offset, bytes});

  const std::uint64_t page_bytes = getpagesize();
  const auto start_of = [&](const Extent& plane) {
    return (data_offset + plane.offset) / page_bytes * page_bytes;
  };
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < planes.size(); ++i) {
    const std::uint64_t begin = i > 0 ? start_of(planes[i]) : 0;
    const std::uint64_t end =
        align_up(data_offset + planes[i].offset + planes[i].bytes,
                 planes[i].bytes >= kLeastHugeBytes ? kHugePageBytes : page_bytes);
    const std::uint64_t next = i + 1 < planes.size() ? start_of(planes[i + 1]) : segment_bytes;
    extents.push_back({begin, std::min(end, next) - begin});
  }
  return extents;
}

std::uint64_t Layout::bytes_for(const Room& ready) const {
  std::uint64_t bytes = 0;
  for (const Extent& extent : extents_for(ready)) bytes += extent.bytes;
  return bytes;
}

std::uint64_t Layout::bytes_per_row() const {
  constexpr std::uint64_t kIndexBytes = 33;
  return RecordFormat(*this).row_bytes() + kIndexBytes + (cells > 0 ? KeyText::kCellBytes : 0);
}

Layout::Position Layout::position_of(std::uint64_t offset) const {
  // Blocks are counted afresh in each row that is cut into chunks, and otherwise run on.
  const std::uint64_t period = blocks_per_row > 1 ? row_bytes : data_bytes;
  const std::uint64_t within = offset % period;
  return {offset / period * blocks_per_row + within / block_bytes, within % block_bytes,
          period - within};
}

}  // namespace mvd::core
