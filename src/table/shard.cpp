#include "table/shard.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/threads.h"
#include "table/initial_values.h"

namespace mvd::core {
namespace {

// A result of this size would push everything else out of the cache, so it goes around it.
constexpr std::size_t kStreamingBytes = 16 << 20;

// Small enough to balance threads that start late, large enough that taking one costs nothing.
constexpr std::size_t kPartBytes = 256 << 10;

// 2^64 over the golden ratio: multiplying by it spreads regular ids evenly.
constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

bool has_ids(const mvd_rows& rows) { return rows.form >= MVD_ROWS_I32; }

bool misaligned(const void* pointer, std::size_t size) {
  return (reinterpret_cast<std::uintptr_t>(pointer) & (size - 1)) != 0;
}

}  // namespace

Ids ids_of(const mvd_rows& rows) {
  return {rows.ids, has_ids(rows) ? rows.count : 0,
          rows.form == MVD_ROWS_I64 || rows.form == MVD_ROWS_U64};
}

void Shard::format(const Mapping& mapping, const Spec& spec, unsigned threads) {
  fill_initial_values(spec, mapping.data() + Layout(spec).data_offset, threads);
  new (mapping.data()) TableHeader{.spec = spec};
}

Shard::Shard(std::string name, const Spec& spec, Mapping mapping)
    : name_(std::move(name)),
      spec_(spec),
      layout_(spec),
      mapping_(std::move(mapping)),
      header_(mapping_.at<TableHeader>(0)),
      stripes_{
          .words = layout_.stripe_count > 0 ? mapping_.at<Stripe>(layout_.stripes_offset) : nullptr,
          .mask = layout_.stripe_count - 1,
          .slots = mapping_.data() + layout_.slots_offset,
          .slot_bytes = layout_.slot_bytes,
          .slot_count = layout_.slot_count,
          .data = mapping_.data() + layout_.data_offset,
          .data_bytes = layout_.data_bytes,
          .repairs = &header_->repairs,
          .removed = &header_->removed,
          .table = &name_},
      loops_(row_loops_for(spec)) {
  header_->segment.check(SegmentKind::kTable);
  if (!same_table(header_->spec, spec_)) {
    fail(MVD_MISMATCH, "the header of table '{}' is damaged", name_);
  }
}

void Shard::reject_ids(const mvd_rows& rows) const {
  const Ids ids = ids_of(rows);
  const auto negative = [&](std::size_t i) {
    return (rows.form == MVD_ROWS_I32 && static_cast<std::int32_t>(ids[i]) < 0) ||
           (rows.form == MVD_ROWS_I64 && static_cast<std::int64_t>(ids[i]) < 0);
  };
  std::size_t at = 0;
  while (at + 1 < ids.count && ids[at] < spec_.rows && !negative(at)) ++at;
  const std::uint64_t magnitude = (ids.wide ? 0 : std::uint64_t{1} << 32) - ids[at];
  fail(MVD_INVALID, "table '{}': id {}{} at position {} is outside its {} rows", name_,
       negative(at) ? "-" : "", negative(at) ? magnitude : ids[at], at, spec_.rows);
}

std::uint64_t Shard::checked_row_count(const mvd_rows& rows) const {
  if (rows.form == MVD_ROWS_ALL) return spec_.rows;
  if (rows.form == MVD_ROWS_RANGE) {
    if (rows.first > spec_.rows || rows.count > spec_.rows - rows.first) {
      fail(MVD_INVALID, "table '{}': {} rows from row {} on do not fit in its {} rows", name_,
           rows.count, rows.first, spec_.rows);
    }
  } else if (rows.form < 0 || rows.form > MVD_ROWS_U64) {
    fail(MVD_INVALID, "table '{}': the row selection has the unknown form {}", name_, rows.form);
  } else if (rows.count > 0 &&
             (rows.ids == nullptr || misaligned(rows.ids, ids_of(rows).wide ? 8 : 4))) {
    fail(MVD_INVALID, "table '{}': the pointer to {} ids is null or misaligned", name_, rows.count);
  }
  return rows.count;
}

void Shard::check(const Call& call) const {
  if (call.type != spec_.type) {
    fail(MVD_INVALID, "table '{}' holds {}, but the buffer holds {}", name_, type_name(spec_.type),
         type_name(call.type));
  }
  const std::uint64_t rows = checked_row_count(call.rows);
  std::uint64_t needed = 0;
  if (__builtin_mul_overflow(rows, spec_.cols, &needed) || needed > SIZE_MAX / 8) {
    fail(MVD_INVALID, "table '{}': {} rows of {} columns overflow a size", name_, rows, spec_.cols);
  }
  if (needed != call.count) {
    fail(MVD_INVALID, "table '{}': {} rows of {} columns need {} elements, but the buffer has {}",
         name_, rows, spec_.cols, needed, call.count);
  }
  if (needed == 0) return;
  if (call.values == nullptr || misaligned(call.values, element_bytes(spec_.type))) {
    fail(MVD_INVALID, "table '{}': the pointer to {} values is null or misaligned", name_, needed);
  }
  if (has_ids(call.rows)) {
    // A negative id reads as a large one, which a table of over 2^31 rows might really have.
    const std::uint64_t end =
        call.rows.form == MVD_ROWS_I32 ? std::min<std::uint64_t>(spec_.rows, 1U << 31) : spec_.rows;
    const Ids ids = ids_of(call.rows);
    if ((ids.count == 1 ? ids[0] : loops_.largest_id(ids)) >= end) reject_ids(call.rows);
  }
}

void Shard::run(const Call& call, const Caller& caller, unsigned threads) const {
  if (call.count == 0) return;
  if (!has_ids(call.rows)) return run_range(call, caller, threads);
  const Ids ids = ids_of(call.rows);
  if (threads < 2) return run_batch(call, caller, {ids, nullptr, call.values});

  if (call.verb == Verb::kGet) {
    const std::size_t step = std::max<std::size_t>(1, kPartBytes / layout_.row_bytes);
    const auto get_part = [&](std::size_t part) {
      const std::size_t first = part * step;
      const Ids some{static_cast<const std::byte*>(ids.data) + first * (ids.wide ? 8 : 4),
                     std::min(step, ids.count - first), ids.wide};
      run_batch(call, caller, {some, nullptr, call.values + first * layout_.row_bytes});
    };
    run_parts((ids.count - 1) / step + 1, threads, std::cref(get_part));
  } else {
    // Every part looks through all the ids, so narrow rows are not worth many parts.
    const auto parts =
        static_cast<unsigned>(std::min(std::uint64_t{threads}, layout_.row_bytes / 16 + 2));
    const auto write_part = [&](std::size_t part) {
      run_share(call, caller, static_cast<unsigned>(part), parts);
    };
    run_parts(parts, threads, std::cref(write_part));
  }
}

// Writes are dealt out by id and not by position, so that repeats of an id stay in order.
void Shard::run_share(const Call& call, const Caller& caller, unsigned part, unsigned parts) const {
  constexpr std::size_t kGathered = 1024;
  std::array<std::uint64_t, kGathered> mine;
  std::array<std::size_t, kGathered> positions;
  const Ids ids = ids_of(call.rows);
  for (std::size_t next = 0; next < ids.count;) {
    std::size_t count = 0;
    for (; next < ids.count && count < kGathered; ++next) {
      const std::uint64_t id = ids[next];
      const std::uint64_t scattered = (id >> layout_.block_shift) * kGoldenRatio >> 32;
      mine[count] = id;
      positions[count] = next;
      count += static_cast<std::size_t>(scattered * parts >> 32 == part);
    }
    if (count > 0)
      run_batch(call, caller, {{mine.data(), count, true}, positions.data(), call.values});
  }
}

void Shard::run_batch(const Call& call, const Caller& caller, const Batch& batch) const {
  if (layout_.blocks_per_row == 1) {
    return loops_.batch[static_cast<int>(call.verb)](layout_, stripes_, batch, caller);
  }
  for (std::size_t i = 0; i < batch.ids.count; ++i) {
    const std::uint64_t begin = batch.ids[i] * layout_.row_bytes;
    const std::size_t position = batch.positions != nullptr ? batch.positions[i] : i;
    run_bytes(call, caller, begin, begin + layout_.row_bytes,
              batch.values + position * layout_.row_bytes);
  }
}

void Shard::run_range(const Call& call, const Caller& caller, unsigned threads) const {
  const std::uint64_t begin =
      call.rows.form == MVD_ROWS_RANGE ? call.rows.first * layout_.row_bytes : 0;
  const std::uint64_t end = begin + call.count * element_bytes(spec_.type);
  if (threads < 2) return run_bytes(call, caller, begin, end, call.values);

  // Parts meet only at the edges of blocks, which must stay atomic.
  const auto edge = [&](std::size_t part) {
    const std::uint64_t at = begin + part * kPartBytes;
    if (part == 0 || at >= end) return std::min(at, end);
    return at - (layout_.blocks_per_row > 1 ? at % layout_.row_bytes : at) % layout_.block_bytes;
  };
  const auto run_part = [&](std::size_t part) {
    run_bytes(call, caller, edge(part), edge(part + 1), call.values + (edge(part) - begin));
  };
  run_parts((end - begin - 1) / kPartBytes + 1, threads, std::cref(run_part));
}

void Shard::run_bytes(const Call& call, const Caller& caller, std::uint64_t begin,
                      std::uint64_t end, std::byte* values) const {
  // Blocks are counted afresh in each row that is cut into chunks, and otherwise run on.
  const std::uint64_t period = layout_.blocks_per_row > 1 ? layout_.row_bytes : layout_.data_bytes;
  const bool streaming = call.count * element_bytes(spec_.type) >= kStreamingBytes;
  while (begin < end) {
    const std::uint64_t within = begin % period;
    const Run run{.block = begin / period * layout_.blocks_per_row + within / layout_.block_bytes,
                  .skipped = within % layout_.block_bytes,
                  .offset = begin,
                  .bytes = std::min(end - begin, period - within),
                  .values = values,
                  .streaming = streaming};
    loops_.run[static_cast<int>(call.verb)](layout_, stripes_, run, caller);
    begin += run.bytes;
    values += run.bytes;
  }
}

}  // namespace mvd::core
