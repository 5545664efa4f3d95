// The rare steps of an update or a read.
#include <algorithm>
#include <cstring>

#include "base/scratch.h"
#include "store/eviction.h"
#include "store/initial_values.h"
#include "store/row_map.h"

namespace mvd::core::cold {

std::byte* spare_redo(const Store& store) {
  thread_local Scratch<std::byte> scratch;
  return scratch.take(store.layout().record_bytes).data();
}

std::byte* room_for_values(std::size_t bytes) {
  thread_local Scratch<std::byte> scratch;
  return scratch.take(bytes).data();
}

const std::byte* decoded(const Store& store, const std::byte* rows, Run run) {
  thread_local Scratch<std::byte> scratch;
  std::byte* const values = scratch.take(run.bytes()).data();
  store.layout().codec.decode(rows, run.begin, run.bytes(), values);
  return values;
}

void round_stochastically(const Store& store, Run run, std::uint64_t key, const std::byte* values,
                          std::byte* out) {
  const Layout& layout = store.layout();
  for (std::uint64_t at = run.begin, end = 0; at < run.end; at = end) {
    const std::uint64_t row = at / layout.row_bytes;
    end = std::min(run.end, (row + 1) * layout.row_bytes);
    const Noise noise = noise_of(store.spec(), store.is_keyed() ? key : row,
                                 count_rounding(store, layout.records_before(at)));
    layout.codec.encode(values + (at - run.begin), end - at,
                        out + layout.codec.stored_bytes(at - run.begin),
                        noise.after(at % layout.row_bytes / sizeof(float)));
  }
}

const std::byte* initial_values(const Store& store, std::uint64_t key) {
  thread_local Scratch<std::byte> scratch;
  const Layout& layout = store.layout();
  const std::size_t room = redo_bytes(layout.row_bytes);
  std::byte* const values = scratch.take(room + layout.stride).data();
  fill_initial_columns(store.spec(), word_of(store.spec(), key), 0, store.spec().cols, values);
  if (!layout.codec.converts()) return values;
  layout.codec.encode(values, layout.row_bytes, values + room);
  return values + room;
}

const std::byte* initial_state(const Store& store) {
  thread_local Scratch<std::byte> scratch;
  const std::span zeros = scratch.take(std::max(store.layout().row_bytes, sizeof(double)));
  std::ranges::fill(zeros, std::byte{0});
  return zeros.data();
}

const std::byte* copy_of(const Store& store, Run run, const Caller& caller) {
  thread_local Scratch<std::byte> scratch;
  std::byte* const values = scratch.take(run.bytes()).data();
  const auto copy = [&](const RecordView& some) {
    some.copy_values(values + (some.run().begin - run.begin));
  };
  store.read(run, caller, std::cref(copy));
  return values;
}

const std::byte* copy_of(const Store& store, std::uint64_t key, const Caller& caller) {
  thread_local Scratch<std::byte> scratch;
  std::byte* const values = scratch.take(store.layout().row_bytes).data();
  const auto copy = [&](const RecordView& record) { record.copy_values(values); };
  return store.read(key, caller, std::cref(copy)) ? values : nullptr;
}

Found find(const Store& store, Writer& writer, std::uint64_t key, IfAbsent if_absent) {
  const KeyIndex& index = *store.index();
  const std::uint64_t row = index.find(key);
  if (row != kAbsent || if_absent == IfAbsent::kSkip) return {row};
  if (index.admission() != nullptr && if_absent != IfAbsent::kAdmit) {
    const Admission::Verdict verdict =
        index.admission()->count(writer, index.word_of(key), store.lines_to_hope_for());
    if (verdict != Admission::Verdict::kDue)
      return {.row = row,
              .lack = verdict == Admission::Verdict::kWaits ? Lack::kNothing : Lack::kLines};
  }
  const auto [pool, lack] = index.reserve(writer, key);
  return {row, lack == Lack::kNothing ? pool : Found::kNoPool, lack};
}

// A call's rows count as used in their order, with one look at the clock.
std::int64_t next_use(std::int64_t last) { return last != 0 ? last + 1 : time_of_use(); }

void note_use(const Store& store, std::uint64_t row, std::int64_t now) {
  Usage& usage = store.index()->usage()[row];
  std::atomic_ref(usage.count).store(usage.count + 1, std::memory_order_relaxed);
  std::atomic_ref(usage.last_use).store(now, std::memory_order_relaxed);
}

std::uint64_t insert(const Store& store, Writer& writer, std::size_t pool, std::uint64_t key,
                     std::span<const Extent> extents, bool has_values, std::int64_t now) {
  const RecordFormat format(store.layout());
  const std::uint64_t row_bytes = store.layout().row_bytes;
  std::byte* const data = store.stripes().data;
  std::uint64_t taken = kAbsent;
  const auto fill = [&](std::uint64_t row) {
    taken = row;
    const Run run{row * row_bytes, (row + 1) * row_bytes};
    // The state of an erased key, or of a writer that died inserting one.
    for (std::size_t plane = 1; plane < format.count(); ++plane) {
      const Extent state = format.extent_of(plane, run);
      std::memset(data + state.offset, 0, state.bytes);
    }
    if (store.layout().codec.has_halves()) count_rounding(store, row);
    if (Usage* const usage = store.index()->usage()) usage[row] = {1, now};
    if (!has_values) store.load(RecordFormat::kValues, run, initial_values(store, key));
    const std::byte* from = writer.redo();
    for (const Extent& extent : extents) {
      std::memcpy(data + extent.offset + row * extent.bytes, from, extent.bytes);
      from += redo_bytes(extent.bytes);
    }
  };
  store.index()->insert(writer, pool, key, std::cref(fill));
  return taken;
}

}  // namespace mvd::core::cold
