#include "ops/scores.h"

#include <cmath>

#include "simd/prefetch.h"
#include "store/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/scores.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Calls take(query's, row's) with each vector of them. Lanes past the end are zero in both.
template <class Tag, class T, class Take>
HWY_INLINE void for_each_vector(Tag tag, const T* query, const T* row, std::size_t cols,
                                const Take& take) {
  // The hardware's own prefetching stops at each small page, and a virtual machine's host has
  // those.
  constexpr std::size_t kAheadBytes = 2048;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t at = 0;
  for (; at + lanes <= cols; at += lanes) {
    prefetch<Intent::kRead>(reinterpret_cast<const std::byte*>(row + at) + kAheadBytes);
    take(hn::LoadU(tag, query + at), hn::LoadU(tag, row + at));
  }
  if (at == cols) return;
  const auto taken = hn::FirstN(tag, lanes - (cols - at));
  take(hn::IfThenZeroElse(taken, hn::LoadU(tag, query + cols - lanes)),
       hn::IfThenZeroElse(taken, hn::LoadU(tag, row + cols - lanes)));
}

// With no query, a row is its own. A row has at least a vector's worth.
template <mvd_metric kMetric, class Tag, class T>
void score_with(Tag tag, const T* query, const T* row, std::size_t count, std::size_t cols,
                T* scores) {
  for (std::size_t i = 0; i < count; ++i, row += cols) {
    auto sums = hn::Zero(tag);
    auto squares = hn::Zero(tag);
    for_each_vector(tag, query != nullptr ? query : row, row, cols,
                    [&](auto asked, auto found) MVD_INLINE_LAMBDA {
                      const auto apart = hn::Sub(asked, found);
                      sums = kMetric == MVD_METRIC_DISTANCE ? hn::NegMulAdd(apart, apart, sums)
                                                            : hn::MulAdd(asked, found, sums);
                      squares = hn::MulAdd(found, found, squares);
                    });
    scores[i] = hn::GetLane(hn::SumOfLanes(tag, sums));
    if constexpr (kMetric == MVD_METRIC_COSINE) {
      const T norm = std::sqrt(hn::GetLane(hn::SumOfLanes(tag, squares)));
      scores[i] = norm != 0 ? scores[i] / norm : 0;
    }
  }
}

template <mvd_metric kMetric, class T>
void score(const T* query, const T* rows, std::size_t count, std::size_t cols, T* scores) {
  const hn::ScalableTag<T> wide;
  const hn::CappedTag<T, 4> narrow;
  if (cols >= hn::Lanes(wide)) return score_with<kMetric>(wide, query, rows, count, cols, scores);
  if (cols >= hn::Lanes(narrow))
    return score_with<kMetric>(narrow, query, rows, count, cols, scores);
  score_with<kMetric>(hn::CappedTag<T, 1>(), query, rows, count, cols, scores);
}

}  // namespace

void score_rows_on_target(mvd_type type, mvd_metric metric, const std::byte* query,
                          const std::byte* rows, std::size_t count, std::size_t cols,
                          std::byte* scores) {
  visit_floating(type, [&]<class T>(T) {
    const auto loop = metric == MVD_METRIC_DOT      ? score<MVD_METRIC_DOT, T>
                      : metric == MVD_METRIC_COSINE ? score<MVD_METRIC_COSINE, T>
                                                    : score<MVD_METRIC_DISTANCE, T>;
    loop(reinterpret_cast<const T*>(query), reinterpret_cast<const T*>(rows), count, cols,
         reinterpret_cast<T*>(scores));
  });
}

template <class T>
std::size_t next_not_below_as(const Estimates& estimates, std::size_t at, T least) {
  const hn::ScalableTag<T> tag;
  const auto* const values = reinterpret_cast<const T*>(estimates.values);
  const auto* const factors = reinterpret_cast<const T*>(estimates.factors);
  const auto* const terms = reinterpret_cast<const T*>(estimates.terms);
  for (; at + hn::Lanes(tag) <= estimates.count; at += hn::Lanes(tag)) {
    const auto each = hn::MulAdd(hn::LoadU(tag, values + at), hn::LoadU(tag, factors + at),
                                 hn::LoadU(tag, terms + at));
    if (!hn::AllTrue(tag, hn::Lt(each, hn::Set(tag, least)))) break;
  }
  while (at < estimates.count && values[at] * factors[at] + terms[at] < least) ++at;
  return at;
}

std::size_t next_not_below_on_target(mvd_type type, const Estimates& estimates, std::size_t first,
                                     double least) {
  return type == MVD_F32 ? next_not_below_as(estimates, first, static_cast<float>(least))
                         : next_not_below_as(estimates, first, least);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(score_rows_on_target);
HWY_EXPORT(next_not_below_on_target);

void score_rows(mvd_type type, mvd_metric metric, const std::byte* query, const std::byte* rows,
                std::size_t count, std::size_t cols, std::byte* scores) {
  HWY_DYNAMIC_DISPATCH(score_rows_on_target)(type, metric, query, rows, count, cols, scores);
}

void square_norms(mvd_type type, const std::byte* rows, std::size_t count, std::size_t cols,
                  std::byte* squares) {
  score_rows(type, MVD_METRIC_DOT, nullptr, rows, count, cols, squares);
}

std::size_t next_not_below(mvd_type type, const Estimates& estimates, std::size_t first,
                           double least) {
  return HWY_DYNAMIC_DISPATCH(next_not_below_on_target)(type, estimates, first, least);
}

}  // namespace mvd::core
#endif
