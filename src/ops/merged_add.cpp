#include "ops/merged_add.h"

#include <algorithm>

#include "ops/chains.h"
#include "simd/look_ahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/merged_add.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// An id's values are added one by one in the redo buffer, so the sum rounds as it would unmerged.
template <class Span>
void add_chains(const Layout& layout, const Stripes& stripes, const Chains& chains,
                const Batch& batch, const Caller& caller) {
  using Lane = typename Span::Lane;
  // Copies, because every store to a row could alias the originals.
  const std::size_t row_bytes = Span::kFixedBytes != 0 ? Span::kFixedBytes : layout.row_bytes;
  const unsigned shift = Span::kFixedBytes >= kMatrixBlockBytes ? 0 : layout.block_shift;
  const std::uint64_t mask = stripes.mask;
  const Stripe* const words = stripes.words;
  std::byte* const data = stripes.data;
  const std::size_t count = chains.count;
  const auto values_at = [&, values = batch.values,
                          positions = batch.positions](std::size_t at) MVD_INLINE_LAMBDA {
    return reinterpret_cast<const Lane*>(values +
                                         (positions != nullptr ? positions[at] : at) * row_bytes);
  };

  const RowFetcher fetcher(row_bytes);
  const auto [ahead, near] = distances(fetcher.bytes(), count);
  for (std::size_t i = 0; i < ahead; ++i)
    fetcher.fetch<Intent::kLater>(data + chains.ids[i] * row_bytes);
  Writer writer(stripes, caller);
  Lane* const sum = reinterpret_cast<Lane*>(writer.redo());
  for (std::size_t i = 0; i < count; ++i) {
    fetcher.fetch<Intent::kLater>(data + chains.ids[std::min(i + ahead, count - 1)] * row_bytes);
    const std::uint64_t soon = chains.ids[std::min(i + near, count - 1)];
    fetcher.fetch<Intent::kWrite>(data + soon * row_bytes);
    prefetch<Intent::kWrite>(words + stripe_of(soon >> shift, mask));

    const std::uint64_t id = chains.ids[i];
    Lane* const row = reinterpret_cast<Lane*>(data + id * row_bytes);
    Span span(row_bytes / sizeof(Lane));
    writer.lock(stripe_of(id >> shift, mask));
    span.sum(row, values_at(chains.first[i]), sum);
    for (std::size_t at = chains.next[chains.first[i]]; at != Chains::kEnd; at = chains.next[at])
      span.sum(sum, values_at(at), sum);
    writer.commit(id * row_bytes, row_bytes);
    span.repeat(sum, row);
    writer.retire();
    writer.unlock();
  }
}

template <class Span>
struct MergedAdd {
  static void run(const Layout& layout, const Stripes& stripes, const Batch& batch,
                  const Caller& caller) {
    Chains& chains = Chains::of_thread();
    for (std::size_t first = 0; first < batch.ids.count; first += Chains::kMostIds) {
      const Ids ids = batch.ids.slice(first, std::min(Chains::kMostIds, batch.ids.count - first));
      chains.link(ids);
      add_chains<Span>(layout, stripes, chains,
                       batch.positions != nullptr
                           ? Batch{ids, batch.positions + first, batch.values}
                           : Batch{ids, nullptr, batch.values + first * layout.row_bytes},
                       caller);
    }
  }
  static constexpr MoveBatch kValue = &run;
};

}  // namespace

// Integers add as unsigned, so that they wrap.
MoveBatch merged_add_for_target(const Spec& spec) {
  switch (spec.type) {
    case MVD_F32: return for_length<float, MergedAdd>(spec.cols);
    case MVD_F64: return for_usual_length<double, MergedAdd>(spec.cols);
    case MVD_I32: return for_usual_length<std::uint32_t, MergedAdd>(spec.cols);
    default: return for_usual_length<std::uint64_t, MergedAdd>(spec.cols);
  }
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(merged_add_for_target);

MoveBatch merged_add_for(const Spec& spec) {
  return HWY_DYNAMIC_DISPATCH(merged_add_for_target)(spec);
}

// Measured with Zipf ids: a lone writer loses a twentieth, and two that share no cache gain up to a
// third. Shorter batches have too few repeats to pay for the sample.
bool is_worth_merging(const Ids& ids) {
  constexpr std::size_t kFewestIds = 256;
  constexpr std::size_t kSampled = 64;
  if (ids.count < kFewestIds) return false;
  Chains& chains = Chains::of_thread();
  chains.link(ids.slice(0, kSampled));
  return chains.count < kSampled;
}

}  // namespace mvd::core
#endif
