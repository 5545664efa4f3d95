#include "io/checkpoint/table_writer.h"

#include <algorithm>
#include <vector>

#include "io/checkpoint/table_frames.h"
#include "ops/functions/selection.h"
#include "ops/keyed.h"
#include "store/shard_runs.h"

namespace mvd::core {
namespace {

// Where the frame that starts at `begin` ends.
std::uint64_t end_of_frame(const Layout& layout, std::uint64_t begin) {
  const std::uint64_t most = kFrameBytes / RecordFormat(layout).count();
  if (layout.blocks_per_row == 1) return cut_after(layout, begin, layout.data_bytes, most);
  if (layout.row_bytes <= most)
    return std::min(begin + most / layout.row_bytes * layout.row_bytes, layout.data_bytes);
  return cut_after(layout, begin, (begin / layout.row_bytes + 1) * layout.row_bytes, most);
}

void require_whole(bool holds) {
  if (!holds) fail(MVD_MISMATCH, "the daemon has sent records that do not go with their table");
}

// Some of a block's records, which lie together in the whole table too.
struct BlockSlice {
  const std::byte* plane;  // of the block; the one that is to be copied next
  Run block;
  Run run;
};

class RunWriter {
 public:
  RunWriter(const Spec& table, const Spec& shard)
      : layout_(shard), size_(element_bytes(shard.type)), places_(table, shard) {}

  void write(FrameWriter& file, Changes::Blocks blocks) {
    slices_.clear();
    runs_.clear();
    for (const ChangedBlock* const block : blocks) add(*block);
    if (runs_.empty()) return;
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
    for (const BlockSlice& slice : slices_) {
      count += slice.run.bytes() / size_;
      bytes += format_.bytes_of(slice.run);
    }
    file.write(kPlacesFrame | runs_.size(), {std::as_writable_bytes(std::span(runs_))});
    file.write(count, bytes, [&](std::byte* out) {
      for (std::size_t plane = 0; plane < format_.count(); ++plane) {
        for (auto& [from, block, run] : slices_) {
          out = std::copy_n(from + format_.bytes_of(plane, {block.begin, run.begin}),
                            format_.bytes_of(plane, run), out);
          from += format_.bytes_of(plane, block);
        }
      }
    });
  }

 private:
  void add(const ChangedBlock& changed) {
    require_whole(changed.block < layout_.block_count());
    const Run block = layout_.run_of_block(changed.block);
    require_whole(changed.bytes == format_.bytes_of(block));
    places_.for_each(block, [&](Run run, Run in_table) {
      slices_.push_back({changed.contents().data(), block, run});
      const std::uint64_t first = in_table.begin / size_;
      if (runs_.empty() || runs_.back().first + runs_.back().count != first)
        runs_.push_back({first, 0});
      runs_.back().count += run.bytes() / size_;
    });
  }

  const Layout layout_;
  const RecordFormat format_{layout_};
  const std::size_t size_;
  const ShardRuns places_;
  std::vector<BlockSlice> slices_;
  std::vector<StoredRun> runs_;
};

void write_keyed_rows(FrameWriter& file, const Layout& layout, Changes::Blocks blocks) {
  const RecordFormat format(layout);
  const std::uint64_t record_bytes = format.row_bytes();
  std::vector<StoredRow> vacant;
  std::vector<StoredRow> rows;
  std::vector<std::span<const std::byte>> contents;
  std::uint64_t bytes = 0;
  for (const ChangedBlock* const block : blocks) {
    (block->bytes > 0 ? rows : vacant).push_back(static_cast<StoredRow>(block->block));
    if (block->bytes == 0) continue;
    require_whole(block->bytes > record_bytes);
    bytes += contents.emplace_back(block->contents()).size();
  }
  if (!vacant.empty())
    file.write(kVacantFrame | vacant.size(), {std::as_writable_bytes(std::span(vacant))});
  if (rows.empty()) return;
  file.write(kPlacesFrame | rows.size(), {std::as_writable_bytes(std::span(rows))});
  file.write(rows.size(), bytes, [&](std::byte* out) {
    for (const auto each : contents) out = std::ranges::copy(each.subspan(record_bytes), out).out;
    for (std::size_t plane = 0, at = 0; plane < format.count(); ++plane) {
      const std::size_t size = format.row_bytes(plane);
      for (const auto each : contents) out = std::copy_n(&each[at], size, out);
      at += size;
    }
  });
}

}  // namespace

void write_whole_table(FrameWriter& file, const Table& table) {
  const Layout& layout = table.layout();
  for (Run run{0, 0}; run.end < layout.data_bytes;) {
    run = {run.end, end_of_frame(layout, run.end)};
    const std::uint64_t bytes = RecordFormat(layout).bytes_of(run);
    file.write(run.bytes() / element_bytes(table.spec().type), bytes, [&](std::byte* out) {
      table.run(op::MoveRecords{Verb::kGet, records_of(layout, run, {out, bytes})});
    });
  }
}

void write_blocks(FrameWriter& file, const Spec& table, const Spec& shard, Changes::Blocks blocks) {
  if (table.kind == MVD_KIND_KEYED) {
    for (const Layout layout(shard); !blocks.empty();)
      write_keyed_rows(file, layout, take_blocks(blocks, kFrameBytes));
    return;
  }
  for (RunWriter writer(table, shard); !blocks.empty();)
    writer.write(file, take_blocks(blocks, kFrameBytes));
}

void write_waiting_keys(FrameWriter& file, const Table& table) {
  for (std::uint64_t group = 0; group < kWaitingGroups; ++group) {
    std::vector<std::uint64_t> counts = table.waiting(group);
    if (!counts.empty())
      file.write(kWaitingFrame | counts.size(), {std::as_writable_bytes(std::span(counts))});
  }
}

}  // namespace mvd::core
