#include "ops/merged_add.h"

#include <algorithm>

#include "ops/chains.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/merged_add.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "ops/row_kernels-inl.h"
#include "store/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// Which row of a batch's values goes with each of its ids.
struct BatchValues {
  [[nodiscard]] HWY_INLINE const std::byte* at(std::size_t i) const {
    return values + (positions != nullptr ? positions[i] : i) * row_bytes;
  }

  const std::byte* values;
  const std::size_t* positions;
  std::size_t row_bytes;
};

// An id's values are added one by one in the redo buffer, so the sum rounds as it would unmerged.
template <class Span>
class ChainKernel : public WriteKernel<Verb::kAdd, Span> {
 public:
  using Lane = typename Span::Lane;
  static constexpr bool kIsOneStore = false;

  HWY_INLINE ChainKernel(const BatchValues& given, const Chains& chains, std::size_t first)
      : WriteKernel<Verb::kAdd, Span>(given.row_bytes, given.at(first)),
        values_(given),
        chains_(chains),
        first_(first) {}

  HWY_INLINE void operator()(const Change& change) {
    WriteKernel<Verb::kAdd, Span>::operator()(change);
    Lane* const sum = reinterpret_cast<Lane*>(change.to[0]);
    for (std::size_t at = chains_.next[first_]; at != Chains::kEnd; at = chains_.next[at])
      this->span_.sum(sum, reinterpret_cast<const Lane*>(values_.at(at)), sum);
  }

 private:
  const BatchValues values_;
  const Chains& chains_;
  const std::size_t first_;
};

template <class Span>
HWY_INLINE void add_chains(Updater<Access::kLocked, Span::kFixedBytes>& updater,
                           const Chains& chains, const Batch& batch) {
  // Copies, because every store to a row could alias the originals.
  const RowMap<Span::kFixedBytes>& rows = updater;
  const BatchValues values{batch.values, batch.positions, rows.row_bytes()};
  const std::size_t count = chains.count;

  const RowFetcher fetcher(rows.row_bytes());
  const auto [ahead, near] = distances(fetcher.bytes(), count);
  for (std::size_t i = 0; i < ahead; ++i)
    rows.template fetch<Intent::kLater>({chains.ids[i]}, fetcher);
  for (std::size_t i = 0; i < count; ++i) {
    rows.template fetch<Intent::kLater>({chains.ids[std::min(i + ahead, count - 1)]}, fetcher);
    const Row soon{chains.ids[std::min(i + near, count - 1)]};
    rows.template fetch<Intent::kWrite>(soon, fetcher);
    rows.template fetch_lock<Intent::kWrite>(rows.stripe_of(soon));
    updater.update(Row{chains.ids[i]}, OnlyValues(),
                   ChainKernel<Span>(values, chains, chains.first[i]));
  }
}

template <class Span>
struct MergedAdd {
  static void run(const Store& store, const Batch& batch, const Caller& caller) {
    Chains& chains = Chains::of_thread();
    // One for the whole call, so that no instant is taken in its middle.
    Updater<Access::kLocked, Span::kFixedBytes> updater(RowMap<Span::kFixedBytes>(store), caller);
    for (std::size_t first = 0; first < batch.ids.count; first += Chains::kMostIds) {
      const Ids ids = batch.ids.slice(first, std::min(Chains::kMostIds, batch.ids.count - first));
      chains.link(ids);
      add_chains<Span>(updater, chains,
                       batch.positions != nullptr
                           ? Batch{ids, batch.positions + first, batch.values}
                           : Batch{ids, nullptr, batch.values + first * store.layout().row_bytes});
    }
  }
  static constexpr MoveBatch kValue = &run;
};

}  // namespace

MoveBatch merged_add_for_target(const Spec& spec) {
  return visit_type(spec.type, [&]<class T>(T) -> MoveBatch {
    if constexpr (std::is_same_v<T, float>) {
      return for_length<float, MergedAdd>(spec.cols);
    } else {
      return for_usual_length<LaneOf<Verb::kAdd, T>, MergedAdd>(spec.cols);
    }
  });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(merged_add_for_target);

MoveBatch merged_add_for(const Spec& spec) {
  return HWY_DYNAMIC_DISPATCH(merged_add_for_target)(spec);
}

bool has_repeats(const Ids& ids) {
  constexpr std::size_t kSampled = 64;
  Chains& chains = Chains::of_thread();
  chains.link(ids.slice(0, kSampled));
  return chains.count < kSampled;
}

}  // namespace mvd::core
#endif
