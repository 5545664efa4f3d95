#include "store/row_scan.h"

#include "base/scratch.h"
#include "store/row_map.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

Run run_of(const Store& store, RowRange rows) {
  const std::uint64_t row_bytes = store.layout().row_bytes;
  return {rows.first * row_bytes, (rows.first + rows.count) * row_bytes};
}

// A row that passes to another key meanwhile has left the stripe of the first, which so has
// changed.
bool try_scan_keyed(const Store& store, RowRange rows,
                    const std::function<void(const std::byte*)>& use) {
  thread_local Scratch<std::uint32_t> scratch;
  const std::span stripes = scratch.take(rows.count);
  store.index()->stripes_of_rows(rows.first, stripes);
  const Stripe* const words = store.stripes().words;
  const auto sum = [&](std::uint64_t mask) {
    std::uint64_t total = 0;
    for (const std::uint32_t stripe : stripes)
      total += words[stripe].load(std::memory_order_acquire) & mask;
    return total;
  };
  const std::uint64_t before = sum(~kHolderMask);
  use(RecordView(store, run_of(store, rows)).values());
  std::atomic_thread_fence(std::memory_order_acquire);
  return sum(~std::uint64_t{0}) == before;
}

}  // namespace

std::uint64_t rows_to_scan(const Store& store) {
  return store.is_keyed() ? store.index()->rows().used() : store.spec().rows;
}

void scan_rows(const Store& store, RowRange rows, const Caller& caller,
               const std::function<void(const std::byte*)>& use) {
  const Run run = run_of(store, rows);
  if (!store.is_keyed()) {
    if (!store.try_read_tile(run, use)) use(cold::copy_of(store, run, caller));
    return;
  }
  if (try_scan_keyed(store, rows, use)) return;
  thread_local Scratch<std::byte> scratch;
  std::byte* const copies = scratch.take(run.bytes()).data();
  const KeyIndex& index = *store.index();
  for (std::uint64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const RecordView record(store, run_of(store, {row, 1}));
    const auto copy = [&] { record.copy_values(copies + record.run().begin - run.begin); };
    store.stripes().read_stably(index.stripe_of_word(index.word_in(row)), caller, std::cref(copy));
  }
  use(copies);
}

bool read_named_row(const Store& store, std::uint64_t row, const Caller& caller, std::byte* values,
                    RowName& name) {
  const Run run = run_of(store, {row, 1});
  if (!store.is_keyed()) {
    name.word = id_in_table(store.spec(), row);
    std::copy_n(cold::copy_of(store, run, caller), run.bytes(), values);
    return true;
  }
  const KeyIndex& index = *store.index();
  name.word = index.word_in(row);
  bool has_key = false;
  const auto read = [&] {
    if (index.text() != nullptr) index.text()->read(row, name.text);
    has_key = index.find(index.text() != nullptr ? StringKey{name.text, name.word}.id()
                                                 : name.word) == row;
    RecordView(store, run).copy_values(values);
  };
  store.stripes().read_stably(index.stripe_of_word(name.word), caller, std::cref(read));
  return has_key;
}

}  // namespace mvd::core
