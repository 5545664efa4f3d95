#include "ops/shard.h"

#include <algorithm>
#include <array>

#include "base/golden_ratio.h"
#include "base/threads.h"
#include "ops/keyed.h"
#include "ops/state.h"

namespace mvd::core {
namespace {

// A result of this size would push everything else out of the cache, so it goes around it.
constexpr std::size_t kStreamingBytes = 16 << 20;

}  // namespace

void Shard::run(const Call& call, const Caller& caller, unsigned threads) const {
  if (call.count == 0) return;
  count(call.verb, call.rows.form == MVD_ROWS_ALL ? spec_.rows : call.rows.count, caller);
  const Ids ids = is_keyed() ? as_ids(call.rows) : ids_of(call.rows);
  if (is_keyed() && call.verb != Verb::kGet) check_room(*this, ids, caller);
  // First, so that a kill in between cannot leave new weights with the backups of old ones.
  if (call.verb == Verb::kSet && has_backups(*this)) [[unlikely]]
    clear_backups(*this, call.rows, caller);
  if (!is_keyed() && !has_ids(call.rows)) return run_range(call, caller, threads);
  run_ids(call, ids, caller, threads);
}

void Shard::run_ids(const Call& call, const Ids& ids, const Caller& caller,
                    unsigned threads) const {
  if (threads < 2) return run_batch(call, caller, {ids, nullptr, call.values, call.found});

  if (call.verb == Verb::kGet) {
    const std::size_t step = std::max<std::size_t>(1, kPartBytes / layout_.row_bytes);
    const auto get_part = [&](std::size_t part) {
      const std::size_t first = part * step;
      run_batch(call, caller,
                {ids.slice(first, std::min(step, ids.count - first)), nullptr,
                 call.values + first * layout_.row_bytes,
                 call.found != nullptr ? call.found + first : nullptr});
    };
    run_parts((ids.count - 1) / step + 1, threads, std::cref(get_part));
  } else {
    // Every part looks through all the ids, so short rows are not worth many parts.
    const auto parts =
        static_cast<unsigned>(std::min(std::uint64_t{threads}, layout_.row_bytes / 16 + 2));
    const auto write_part = [&](std::size_t part) {
      run_share(call, ids, caller, static_cast<unsigned>(part), parts);
    };
    run_parts(parts, threads, std::cref(write_part));
  }
}

// Writes are dealt out by id and not by position, so that repeats of an id stay in order.
void Shard::run_share(const Call& call, const Ids& ids, const Caller& caller, unsigned part,
                      unsigned parts) const {
  constexpr std::size_t kGathered = 1024;
  std::array<std::uint64_t, kGathered> mine;
  std::array<std::size_t, kGathered> positions;
  for (std::size_t next = 0; next < ids.count;) {
    std::size_t count = 0;
    for (; next < ids.count && count < kGathered; ++next) {
      const std::uint64_t id = ids[next];
      const std::uint64_t scattered = (id >> layout_.block_shift) * kGoldenRatio >> 32;
      mine[count] = id;
      positions[count] = next;
      count += static_cast<std::size_t>(scattered * parts >> 32 == part);
    }
    if (count > 0) run_batch(call, caller, {{mine.data(), count}, positions.data(), call.values});
  }
}

void Shard::run_batch(const Call& call, const Caller& caller, const Batch& batch) const {
  if (is_keyed()) return run_keyed(*this, call.verb, batch, caller);
  if (layout_.blocks_per_row == 1) return run_rows(call.verb, batch, caller);
  for (std::size_t i = 0; i < batch.ids.count; ++i) {
    const std::uint64_t begin = batch.ids[i] * layout_.row_bytes;
    const std::size_t position = batch.positions != nullptr ? batch.positions[i] : i;
    run_bytes(call, caller, {begin, begin + layout_.row_bytes},
              batch.values + position * layout_.row_bytes);
  }
}

void Shard::run_range(const Call& call, const Caller& caller, unsigned threads) const {
  const std::uint64_t begin =
      call.rows.form == MVD_ROWS_RANGE ? call.rows.first * layout_.row_bytes : 0;
  const std::uint64_t end = begin + call.count * element_bytes(spec_.type);
  if (threads < 2) return run_bytes(call, caller, {begin, end}, call.values);

  // Parts meet only at the edges of blocks, which must stay atomic.
  const auto edge = [&](std::size_t part) {
    const std::uint64_t at = begin + part * kPartBytes;
    if (part == 0 || at >= end) return std::min(at, end);
    return at - layout_.position_of(at).skipped;
  };
  const auto run_part = [&](std::size_t part) {
    run_bytes(call, caller, {edge(part), edge(part + 1)}, call.values + (edge(part) - begin));
  };
  run_parts((end - begin - 1) / kPartBytes + 1, threads, std::cref(run_part));
}

void Shard::run_bytes(const Call& call, const Caller& caller, Run run, std::byte* values) const {
  const bool streams = call.count * element_bytes(spec_.type) >= kStreamingBytes;
  loops_.run[static_cast<int>(call.verb)](*this, run, values, streams, caller);
}

}  // namespace mvd::core
