#include "group/combine.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "simd/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "group/combine.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Asking to own a line that will be read and then written saves a second trip between the cores.
constexpr std::size_t kOwnAheadBytes = 2048;

// A NaN on either side gives a NaN.
template <mvd_reduction kReduction, class Vector>
HWY_INLINE Vector combined(Vector a, Vector b) {
  if constexpr (kReduction == MVD_REDUCE_SUM) {
    return hn::Add(a, b);
  } else if constexpr (kReduction == MVD_REDUCE_OR) {
    return hn::Or(a, b);
  } else if constexpr (std::is_floating_point_v<hn::TFromV<Vector>>) {
    const auto wins = kReduction == MVD_REDUCE_MIN ? hn::Lt(b, a) : hn::Gt(b, a);
    return hn::IfThenElse(hn::Or(wins, hn::IsNaN(b)), b, a);
  } else {
    return kReduction == MVD_REDUCE_MIN ? hn::Min(a, b) : hn::Max(a, b);
  }
}

// From byte `at` on, for as long as kVectors vectors are left. Returns where that ended.
template <mvd_reduction kReduction, std::size_t kVectors, class Tag>
HWY_INLINE std::size_t combine_vectors(Tag tag, const Combination& job, std::size_t at) {
  using T = hn::TFromD<Tag>;
  constexpr std::size_t kLanes = hn::MaxLanes(Tag());
  constexpr std::size_t kStep = kVectors * kLanes * sizeof(T);
  for (; at + kStep <= job.bytes; at += kStep) {
    const auto values_of = [&](std::size_t rank) MVD_INLINE_LAMBDA {
      return reinterpret_cast<T*>(
          (rank == job.own_rank ? job.own : job.theirs + rank * job.stride) + at);
    };
    hn::Vec<Tag> held[kVectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the target
    for (std::size_t i = 0; i < kVectors; ++i) held[i] = hn::LoadU(tag, values_of(0) + i * kLanes);
    for (std::size_t rank = 1; rank < job.ranks; ++rank) {
      const T* const from = values_of(rank);
      for (std::size_t i = 0; i < kVectors; ++i)
        held[i] = combined<kReduction>(held[i], hn::LoadU(tag, from + i * kLanes));
    }
    const std::size_t end = job.answers ? job.ranks : job.own_rank + 1;
    for (std::size_t rank = job.answers ? 0 : job.own_rank; rank < end; ++rank) {
      T* const to = values_of(rank);
      if (kVectors > 1 && at + kOwnAheadBytes < job.bytes)
        prefetch<Intent::kWrite>(reinterpret_cast<std::byte*>(to) + kOwnAheadBytes, kStep);
      for (std::size_t i = 0; i < kVectors; ++i) hn::StoreU(held[i], tag, to + i * kLanes);
    }
  }
  return at;
}

template <class T, mvd_reduction kReduction>
void combine(const Combination& given) {
  const Combination job = given;  // a copy, because every store could alias it
  for (std::size_t rank = 0; job.answers && rank < job.ranks; ++rank) {
    if (rank != job.own_rank)
      prefetch<Intent::kWrite>(job.theirs + rank * job.stride, std::min(job.bytes, kOwnAheadBytes));
  }
  std::size_t at = combine_vectors<kReduction, 4>(hn::ScalableTag<T>(), job, 0);
  at = combine_vectors<kReduction, 1>(hn::ScalableTag<T>(), job, at);
  combine_vectors<kReduction, 1>(hn::CappedTag<T, 1>(), job, at);
}

// Integers add as unsigned, so that they wrap.
template <class T, class Added = std::make_unsigned_t<T>>
Combiner combiner_of_type(mvd_reduction reduction) {
  return std::array{combine<Added, MVD_REDUCE_SUM>, combine<T, MVD_REDUCE_MIN>,
                    combine<T, MVD_REDUCE_MAX>, combine<std::uint8_t, MVD_REDUCE_OR>}[reduction];
}

Combiner combiner_of(mvd_type type, mvd_reduction reduction) {
  static constexpr std::array kByType = {
      combiner_of_type<float, float>,  combiner_of_type<double, double>,
      combiner_of_type<std::int32_t>,  combiner_of_type<std::int64_t>,
      combiner_of_type<std::int8_t>,   combiner_of_type<std::uint8_t>,
      combiner_of_type<std::uint32_t>, combiner_of_type<std::uint64_t>};
  return kByType[type](reduction);
}

void swap_through(std::byte* mailbox, std::span<std::byte> taken, std::span<std::byte> given) {
  const hn::ScalableTag<std::uint8_t> tag;
  const auto lanes = [](std::byte* bytes) { return reinterpret_cast<std::uint8_t*>(bytes); };
  const std::size_t whole = taken.size() / kCacheLine * kCacheLine;
  const std::size_t both = std::min(whole, given.size() / kCacheLine * kCacheLine);
  prefetch<Intent::kWrite>(mailbox, std::min(taken.size(), kOwnAheadBytes));
  for (std::size_t line = 0; line < whole; line += kCacheLine) {
    prefetch<Intent::kWrite>(mailbox + std::min(line + kOwnAheadBytes, whole - 1));
    for (std::size_t at = line; at < line + kCacheLine; at += hn::MaxLanes(tag)) {
      const auto result = hn::Load(tag, lanes(mailbox + at));
      if (line < both)
        hn::Store(hn::LoadU(tag, lanes(given.data() + at)), tag, lanes(mailbox + at));
      hn::StoreU(result, tag, lanes(taken.data() + at));
    }
  }
  std::copy(mailbox + whole, mailbox + taken.size(), taken.data() + whole);
  std::ranges::copy(given.subspan(both), mailbox + both);
}

}  // namespace

Combiners combiners_on_target() { return {combiner_of, swap_through}; }

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(combiners_on_target);

Combiners combiners_for_this_cpu() { return HWY_DYNAMIC_DISPATCH(combiners_on_target)(); }

}  // namespace mvd::core
#endif
