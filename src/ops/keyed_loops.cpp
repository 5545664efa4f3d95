// Get, set and add by key, for each SIMD target.
#include "ops/keyed.h"

#include "store/initial_values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/keyed_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/row_kernels-inl.h"
#include "store/read-inl.h"
#include "store/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// A batch whose keys have been located.
struct Chunk {
  const Store& store;
  const Caller& caller;
  const Locations& locations;
  Batch batch;
};

template <class Span, Access kAccess>
void get_keys(const Chunk& chunk) {
  // Copies, because every store to a row could alias the originals.
  const Reader<kAccess, Span::kFixedBytes> rows(RowMap<Span::kFixedBytes>(chunk.store));
  const std::size_t row_bytes = rows.row_bytes();
  const Ids keys = chunk.batch.ids;
  const Locations& locations = chunk.locations;
  std::byte* out = chunk.batch.values;
  if (chunk.batch.found != nullptr) std::fill_n(chunk.batch.found, keys.count, 1);

  const RowFetcher fetcher(rows.stride());
  const std::size_t ahead = distances(fetcher.bytes(), keys.count).far;
  for (std::size_t i = 0; i < ahead; ++i)
    rows.template fetch<Intent::kLater>({locations.rows[i]}, fetcher);
  for (std::size_t i = 0; i < keys.count; ++i, out += row_bytes) {
    if (i + ahead < keys.count)
      rows.template fetch<Intent::kLater>({locations.rows[i + ahead]}, fetcher);
    if (rows.read(locations.at(i, keys), chunk.caller, GetKernel<Span>(row_bytes, out))) [[likely]]
      continue;
    fill_initial_row(chunk.store.spec(), keys[i], out);
    if (chunk.batch.found != nullptr) chunk.batch.found[i] = 0;
  }
}

template <Verb kVerb, class Span, Access kAccess>
void write_keys(const Chunk& chunk) {
  // Copies, because every store to a row could alias the originals.
  const RowMap<Span::kFixedBytes> rows(chunk.store);
  const std::size_t row_bytes = rows.row_bytes();
  const Locations& locations = chunk.locations;
  const Batch batch = chunk.batch;
  const std::size_t count = batch.ids.count;

  const RowFetcher fetcher(rows.stride());
  // In bursts, since each lock waits for the page walks before it. Measured: one row at a time
  // takes half as long again in a table of gigabytes.
  const auto [burst, near] = distances(fetcher.bytes(), count, Distances::kPlans - 1);
  Updater<kAccess, Span::kFixedBytes> updater(rows, chunk.caller, rounding_of(kVerb));
  for (std::size_t i = 0, asked = 0; i < count; ++i) {
    if (asked <= i + burst / 2) {
      for (const std::size_t end = std::min(count, asked + burst); asked < end; ++asked) {
        const Row row{locations.rows[asked]};
        rows.template fetch<Intent::kLater>(row, fetcher);
        if constexpr (kIsNarrow<Span>) rows.template fetch_roundings<Intent::kLater>(row);
      }
    }
    if (i + near < count) rows.template fetch_lock<Intent::kWrite>(locations.stripes[i + near]);
    const std::size_t position = batch.positions != nullptr ? batch.positions[i] : i;
    updater.update(locations.at(i, batch.ids),
                   kVerb == Verb::kAdd ? IfAbsent::kInsert : IfAbsent::kOverwrite, OnlyValues(),
                   WriteKernel<kVerb, Span>(row_bytes, batch.values + position * row_bytes));
  }
}

using ChunkLoop = void (*)(const Chunk&);

template <Verb kVerb, Access kAccess>
struct KeyedLoop {
  template <class Span>
  struct For {
    static constexpr ChunkLoop kValue = [] {
      if constexpr (kVerb == Verb::kGet) {
        return &get_keys<Span, kAccess>;
      } else {
        return &write_keys<kVerb, Span, kAccess>;
      }
    }();
  };
};

// Only what training does is compiled for each width.
template <Verb kVerb, class T>
ChunkLoop loop_for(const Store& store) {
  using Lane = LaneOf<kVerb, T>;
  if (store.spec().is_narrow()) return for_narrow<kVerb, KeyedLoop>(store.layout().codec);
  if constexpr (kVerb == Verb::kGet || std::is_floating_point_v<Lane>) {
    return for_usual_length<Lane, KeyedLoop<kVerb, Access::kLocked>::template For>(
        store.spec().cols);
  } else {
    return KeyedLoop<kVerb, Access::kAny>::template For<LongSpan<Lane>>::kValue;
  }
}

}  // namespace

void run_keyed_on_target(const Store& store, Verb verb, const Batch& batch, const Caller& caller) {
  const ChunkLoop loop = visit_type(store.spec().type, [&]<class T>(T) {
    return verb == Verb::kGet   ? loop_for<Verb::kGet, T>(store)
           : verb == Verb::kSet ? loop_for<Verb::kSet, T>(store)
                                : loop_for<Verb::kAdd, T>(store);
  });
  const auto run_chunk = [&](std::size_t first, const Ids& keys, const Locations& locations) {
    Batch rest = batch;
    rest.ids = keys;
    if (rest.found != nullptr) rest.found += first;
    if (rest.positions != nullptr) {
      rest.positions += first;
    } else {
      rest.values += first * store.layout().row_bytes;
    }
    loop({store, caller, locations, rest});
  };
  store.index()->locate(batch.ids, verb == Verb::kGet ? Intent::kRead : Intent::kWrite, run_chunk);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(run_keyed_on_target);

void run_keyed(const Store& store, Verb verb, const Batch& batch, const Caller& caller) {
  HWY_DYNAMIC_DISPATCH(run_keyed_on_target)(store, verb, batch, caller);
}

}  // namespace mvd::core
#endif
