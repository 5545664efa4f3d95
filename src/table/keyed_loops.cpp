// Get, set and add by key, for each SIMD target.
#include "table/keyed.h"

#include "table/initial_values.h"
#include "table/look_ahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "table/keyed_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/spans-inl.h"
#include "table/key_pipeline-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

template <class Span>
void get_keys(const Shard& shard, const Batch& batch, const Caller& caller) {
  using T = typename Span::Lane;
  const KeyIndex index = *shard.index();
  const std::size_t row_bytes =
      Span::kFixedBytes != 0 ? Span::kFixedBytes : shard.layout().row_bytes;
  const std::byte* const data = shard.stripes().data;
  const Stripe* const words = shard.stripes().words;
  const RowFetcher fetcher(row_bytes);
  const auto far = [&](std::uint64_t row)
                       MVD_INLINE_LAMBDA { fetcher.fetch<Intent::kLater>(data + row * row_bytes); };
  const auto near = [&](std::uint64_t /*row*/, std::uint64_t bucket) MVD_INLINE_LAMBDA {
    prefetch<Intent::kRead>(words + index.stripe(bucket));
  };
  const auto get = [&, values = batch.values, found = batch.found](
                       std::size_t i, std::uint64_t key, std::uint64_t bucket) MVD_INLINE_LAMBDA {
    std::byte* const out = values + i * row_bytes;
    const std::uint64_t word = words[index.stripe(bucket)].load(std::memory_order_acquire);
    const std::uint64_t row = index.find(bucket, key);
    bool present = row != KeyIndex::kAbsent;
    if (present) {
      Span(row_bytes / sizeof(T))
          .copy(reinterpret_cast<const T*>(data + row * row_bytes), reinterpret_cast<T*>(out));
    }
    if (!was_stable(words[index.stripe(bucket)], word)) [[unlikely]] {
      present = read_record(shard, key, {0, row_bytes}, out, caller);
    }
    if (!present) fill_initial_row(shard.spec(), key, out);
    if (found != nullptr) found[i] = present ? 1 : 0;
  };
  for_each_key(index, batch.ids, distances(fetcher.bytes(), batch.ids.count), far, near, get);
}

template <Verb kVerb, class Span>
void write_keys(const Shard& shard, const Batch& batch, const Caller& caller) {
  using T = typename Span::Lane;
  const KeyIndex index = *shard.index();
  const std::size_t row_bytes =
      Span::kFixedBytes != 0 ? Span::kFixedBytes : shard.layout().row_bytes;
  std::byte* const data = shard.stripes().data;
  const Stripe* const words = shard.stripes().words;
  const RowFetcher fetcher(row_bytes);
  Writer writer(shard.stripes(), caller);
  const auto far = [&](std::uint64_t row)
                       MVD_INLINE_LAMBDA { fetcher.fetch<Intent::kLater>(data + row * row_bytes); };
  const auto near = [&](std::uint64_t row, std::uint64_t bucket) MVD_INLINE_LAMBDA {
    if (row != KeyIndex::kAbsent) fetcher.fetch<Intent::kWrite>(data + row * row_bytes);
    prefetch<Intent::kWrite>(words + index.stripe(bucket));
  };
  const auto write = [&, values = batch.values, positions = batch.positions](
                         std::size_t i, std::uint64_t key, std::uint64_t bucket) MVD_INLINE_LAMBDA {
    const T* const given =
        reinterpret_cast<const T*>(values + (positions != nullptr ? positions[i] : i) * row_bytes);
    T* const redo = reinterpret_cast<T*>(writer.redo());
    writer.lock(index.stripe(bucket));
    const std::uint64_t row = index.find(bucket, key);
    const bool present = row != KeyIndex::kAbsent;
    T* const stored = present ? reinterpret_cast<T*>(data + row * row_bytes) : redo;
    if (kVerb == Verb::kAdd && !present) [[unlikely]]
      fill_initial_row(shard.spec(), key, writer.redo());
    Span span(row_bytes / sizeof(T));
    kVerb == Verb::kAdd ? span.sum(stored, given, redo) : span.copy(given, redo);
    if (present) [[likely]] {
      writer.commit(row * row_bytes, row_bytes);
      span.repeat(redo, stored);
      writer.retire();
    } else {
      insert_record(shard, writer, bucket, key, std::array{Piece{0, row_bytes}});
    }
    writer.unlock();
  };
  for_each_key(index, batch.ids, distances(fetcher.bytes(), batch.ids.count), far, near, write);
}

// Copies go by the size of an element alone, and integers add as unsigned so that they wrap.
template <class Bits, class Float>
void run_for_size(const Shard& shard, Verb verb, const Batch& batch, const Caller& caller) {
  if (verb == Verb::kGet) return get_keys<LongSpan<Bits>>(shard, batch, caller);
  if (verb == Verb::kSet) return write_keys<Verb::kSet, LongSpan<Bits>>(shard, batch, caller);
  if (is_floating(shard.spec().type))
    return write_keys<Verb::kAdd, LongSpan<Float>>(shard, batch, caller);
  write_keys<Verb::kAdd, LongSpan<Bits>>(shard, batch, caller);
}

}  // namespace

void run_keyed_on_target(const Shard& shard, Verb verb, const Batch& batch, const Caller& caller) {
  (element_bytes(shard.spec().type) == 4
       ? run_for_size<std::uint32_t, float>
       : run_for_size<std::uint64_t, double>)(shard, verb, batch, caller);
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
