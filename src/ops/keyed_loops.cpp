// Get, set and add by key, for each SIMD target.
#include "ops/keyed.h"

#include "simd/look_ahead.h"
#include "store/initial_values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/keyed_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// A batch whose keys have been located.
struct Chunk {
  const Shard& shard;
  const Caller& caller;
  const Locations& locations;
  Batch batch;
};

HWY_NOINLINE void get_unlocated(const Chunk& chunk, std::size_t i, std::byte* out) {
  const Extent row{0, chunk.shard.layout().row_bytes};
  if (read_record(chunk.shard, chunk.batch.ids[i], row, out, chunk.caller)) return;
  fill_initial_row(chunk.shard.spec(), chunk.batch.ids[i], out);
  if (chunk.batch.found != nullptr) chunk.batch.found[i] = 0;
}

template <class Span>
void get_keys(const Chunk& chunk) {
  using T = typename Span::Lane;
  // Copies, because every store to a row could alias the originals.
  const std::size_t row_bytes =
      Span::kFixedBytes != 0 ? Span::kFixedBytes : chunk.shard.layout().row_bytes;
  const std::byte* const data = chunk.shard.stripes().data;
  const Stripe* const words = chunk.shard.stripes().words;
  const std::size_t count = chunk.batch.ids.count;
  const Locations& locations = chunk.locations;
  std::byte* out = chunk.batch.values;
  if (chunk.batch.found != nullptr) std::fill_n(chunk.batch.found, count, 1);

  const RowFetcher fetcher(row_bytes);
  const std::size_t ahead = distances(fetcher.bytes(), count).far;
  for (std::size_t i = 0; i < ahead; ++i)
    fetcher.fetch<Intent::kLater>(data + locations.rows[i] * row_bytes);
  for (std::size_t i = 0; i < count; ++i, out += row_bytes) {
    if (i + ahead < count)
      fetcher.fetch<Intent::kLater>(data + locations.rows[i + ahead] * row_bytes);
    Span(row_bytes / sizeof(T))
        .copy(reinterpret_cast<const T*>(data + locations.rows[i] * row_bytes),
              reinterpret_cast<T*>(out));
    std::atomic_thread_fence(std::memory_order_acquire);
    if (words[locations.stripes[i]].load(std::memory_order_relaxed) != locations.words[i])
        [[unlikely]]
      get_unlocated(chunk, i, out);
  }
}

template <Verb kVerb, class T>
HWY_NOINLINE void insert_key(const Shard& shard, Writer& writer, std::uint64_t key,
                             const T* given) {
  const LongSpan<T> span(shard.spec().cols);
  T* const redo = reinterpret_cast<T*>(writer.redo());
  if constexpr (kVerb == Verb::kAdd) {
    fill_initial_row(shard.spec(), key, writer.redo());
    span.sum(redo, given, redo);
  } else {
    span.copy(given, redo);
  }
  insert_record(shard, writer, key, std::array{Extent{0, shard.layout().row_bytes}});
}

template <Verb kVerb, class Span>
void write_keys(const Chunk& chunk) {
  using T = typename Span::Lane;
  // Copies, because every store to a row could alias the originals.
  const std::size_t row_bytes =
      Span::kFixedBytes != 0 ? Span::kFixedBytes : chunk.shard.layout().row_bytes;
  std::byte* const data = chunk.shard.stripes().data;
  const Stripe* const words = chunk.shard.stripes().words;
  const std::size_t count = chunk.batch.ids.count;
  const Locations& locations = chunk.locations;
  const Batch batch = chunk.batch;

  const RowFetcher fetcher(row_bytes);
  const auto [far, near] = distances(fetcher.bytes(), count);
  for (std::size_t i = 0; i < far; ++i)
    fetcher.fetch<Intent::kLater>(data + locations.rows[i] * row_bytes);
  Writer writer(chunk.shard.stripes(), chunk.caller);
  for (std::size_t i = 0; i < count; ++i) {
    if (i + far < count) fetcher.fetch<Intent::kLater>(data + locations.rows[i + far] * row_bytes);
    if (i + near < count) {
      fetcher.fetch<Intent::kWrite>(data + locations.rows[i + near] * row_bytes);
      prefetch<Intent::kWrite>(words + locations.stripes[i + near]);
    }
    const T* const given = reinterpret_cast<const T*>(
        batch.values + (batch.positions != nullptr ? batch.positions[i] : i) * row_bytes);
    writer.lock(locations.stripes[i]);
    std::uint64_t row = locations.rows[i];
    if (writer.word() != locations.words[i]) [[unlikely]]
      row = chunk.shard.index()->find(chunk.batch.ids[i]);
    if (row != kAbsent) [[likely]] {
      T* const stored = reinterpret_cast<T*>(data + row * row_bytes);
      T* const redo = reinterpret_cast<T*>(writer.redo());
      Span span(row_bytes / sizeof(T));
      kVerb == Verb::kAdd ? span.sum(stored, given, redo) : span.copy(given, redo);
      writer.commit(row * row_bytes, row_bytes);
      span.repeat(redo, stored);
      writer.retire();
    } else {
      insert_key<kVerb>(chunk.shard, writer, chunk.batch.ids[i], given);
    }
    writer.unlock();
  }
}

using ChunkLoop = void (*)(const Chunk&);

template <Verb kVerb>
struct KeyedLoop {
  template <class Span>
  struct For {
    static constexpr ChunkLoop kValue = [] {
      if constexpr (kVerb == Verb::kGet) {
        return &get_keys<Span>;
      } else {
        return &write_keys<kVerb, Span>;
      }
    }();
  };
};

// Copies go by the size of an element alone, and integers add as unsigned so that they wrap.
template <class Bits, class Float>
ChunkLoop loop_for_size(const Spec& spec, Verb verb) {
  if (verb == Verb::kGet) return for_usual_length<Bits, KeyedLoop<Verb::kGet>::For>(spec.cols);
  if (verb == Verb::kSet) return write_keys<Verb::kSet, LongSpan<Bits>>;
  if (!is_floating(spec.type)) return write_keys<Verb::kAdd, LongSpan<Bits>>;
  return for_usual_length<Float, KeyedLoop<Verb::kAdd>::For>(spec.cols);
}

}  // namespace

void run_keyed_on_target(const Shard& shard, Verb verb, const Batch& batch, const Caller& caller) {
  const ChunkLoop loop = element_bytes(shard.spec().type) == 4
                             ? loop_for_size<std::uint32_t, float>(shard.spec(), verb)
                             : loop_for_size<std::uint64_t, double>(shard.spec(), verb);
  for_each_chunk(*shard.index(), batch.ids,
                 [&](std::size_t first, const Ids& keys, const Locations& locations) {
                   Batch rest = batch;
                   rest.ids = keys;
                   if (rest.found != nullptr) rest.found += first;
                   if (rest.positions != nullptr) {
                     rest.positions += first;
                   } else {
                     rest.values += first * shard.layout().row_bytes;
                   }
                   loop({shard, caller, locations, rest});
                 });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(run_keyed_on_target);

void run_keyed(const Shard& shard, Verb verb, const Batch& batch, const Caller& caller) {
  HWY_DYNAMIC_DISPATCH(run_keyed_on_target)(shard, verb, batch, caller);
}

}  // namespace mvd::core
#endif
