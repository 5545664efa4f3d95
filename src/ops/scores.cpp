#include "ops/scores.h"

#include <algorithm>
#include <array>
#include <bit>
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
  constexpr std::size_t kAheadBytes = 16 << 10;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t at = 0;
  for (; at + lanes <= cols; at += lanes) {
    prefetch<Intent::kLater>(reinterpret_cast<const std::byte*>(row + at) + kAheadBytes);
    take(hn::LoadU(tag, query + at), hn::LoadU(tag, row + at));
  }
  if (at == cols) return;
  const auto taken = hn::FirstN(tag, lanes - (cols - at));
  take(hn::IfThenZeroElse(taken, hn::LoadU(tag, query + cols - lanes)),
       hn::IfThenZeroElse(taken, hn::LoadU(tag, row + cols - lanes)));
}

template <class T>
HWY_NOINLINE T unusual_cosine(const T* query, const T* row, std::size_t cols) {
  if (std::all_of(row, row + cols, [](T value) { return value == 0; })) return 0;
  long double dot = 0;
  long double square = 0;
  for (std::size_t col = 0; col < cols; ++col) {
    dot += static_cast<long double>(query[col]) * row[col];
    square += static_cast<long double>(row[col]) * row[col];
  }
  return static_cast<T>(dot / std::sqrt(square));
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
      const T square = hn::GetLane(hn::SumOfLanes(tag, squares));
      scores[i] = has_usual_square(square) ? scores[i] / std::sqrt(square)
                                           : unusual_cosine(query, row, cols);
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

template <class T>
[[gnu::noinline]] void note_candidates(const Screening& asked, std::size_t row, std::size_t first,
                                       const T* estimates, std::size_t count,
                                       std::vector<Candidate>& found) {
  if (row >= asked.count) return;
  for (std::size_t query = first; query < std::min(first + count, asked.queries); ++query) {
    if (!(estimates[query - first] < reinterpret_cast<const T*>(asked.least)[query]))
      found.push_back({static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(query),
                       estimates[query - first]});
  }
}

// A matrix product would copy the rows and store every result. Here the products of six rows with
// so many vectors of queries stay in registers, and nearly all are dropped there.
template <class T, std::size_t kVectors>
void screen_with(const Screening& asked, std::size_t first, std::vector<Candidate>& found) {
  const hn::ScalableTag<T> tag;
  constexpr std::size_t kRows = 6;
  constexpr std::size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  const auto typed = [](const std::byte* values) { return reinterpret_cast<const T*>(values); };
  const std::size_t cols = asked.cols;
  for (std::size_t row = 0; row < asked.count; row += kRows) {
    std::array<const T*, kRows> rows{};
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): a template would drop the vectors' attributes
    decltype(hn::Zero(tag)) sums[kRows][kVectors];
    HWY_UNROLL(6)
    for (std::size_t r = 0; r < kRows; ++r) {
      rows[r] = typed(asked.rows) + std::min(row + r, asked.count - 1) * cols;
      HWY_UNROLL(4)
      for (std::size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(tag);
    }
    const T* const next_tile = rows[0] + asked.count * cols;
    const T* queries = typed(asked.panel) + first;
    for (std::size_t col = 0; col < cols; ++col, queries += kPanelBytes / sizeof(T)) {
      prefetch<Intent::kLater>(next_tile + col * kRows);
      HWY_UNROLL(6)
      for (std::size_t r = 0; r < kRows; ++r) {
        const auto value = hn::Set(tag, rows[r][col]);
        HWY_UNROLL(4)
        for (std::size_t v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(value, hn::LoadU(tag, queries + v * kLanes), sums[r][v]);
      }
    }
    std::array<T, kRows * kVectors * kLanes> estimates;
    std::uint32_t hits = 0;
    HWY_UNROLL(6)
    for (std::size_t r = 0; r < kRows; ++r) {
      const std::size_t own = std::min(row + r, asked.count - 1);
      const auto factor = hn::Set(tag, typed(asked.factors)[own]);
      const auto term = hn::Set(tag, typed(asked.terms)[own]);
      HWY_UNROLL(4)
      for (std::size_t v = 0; v < kVectors; ++v) {
        const auto each = hn::MulAdd(sums[r][v], factor, term);
        if (HWY_LIKELY(hn::AllTrue(
                tag, hn::Lt(each, hn::LoadU(tag, typed(asked.least) + first + v * kLanes)))))
          continue;
        hn::StoreU(each, tag, &estimates[(r * kVectors + v) * kLanes]);
        hits |= 1U << (r * kVectors + v);
      }
    }
    for (; hits != 0; hits &= hits - 1) {
      const std::size_t at = std::countr_zero(hits);
      note_candidates(asked, row + at / kVectors, first + at % kVectors * kLanes,
                      &estimates[at * kLanes], kLanes, found);
    }
  }
}

template <class T>
void screen(const Screening& asked, std::vector<Candidate>& found) {
  constexpr bool kHas32Registers = HWY_ARCH_X86 == 0 || HWY_TARGET <= HWY_AVX3;
  const hn::ScalableTag<T> tag;
  const std::size_t lanes = hn::Lanes(tag);
  for (std::size_t first = 0; first < asked.queries;) {
    const std::size_t left = asked.queries - first;
    const std::size_t vectors = kHas32Registers && left > 3 * lanes ? 4 : left > lanes ? 2 : 1;
    const auto loop = vectors == 4   ? screen_with<T, 4>
                      : vectors == 2 ? screen_with<T, 2>
                                     : screen_with<T, 1>;
    loop(asked, first, found);
    first += vectors * lanes;
  }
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

void screen_rows_on_target(mvd_type type, const Screening& asked, std::vector<Candidate>& found) {
  visit_floating(type, [&]<class T>(T) { screen<T>(asked, found); });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(score_rows_on_target);
HWY_EXPORT(screen_rows_on_target);

void score_rows(mvd_type type, mvd_metric metric, const std::byte* query, const std::byte* rows,
                std::size_t count, std::size_t cols, std::byte* scores) {
  HWY_DYNAMIC_DISPATCH(score_rows_on_target)(type, metric, query, rows, count, cols, scores);
}

void square_norms(mvd_type type, const std::byte* rows, std::size_t count, std::size_t cols,
                  std::byte* squares) {
  score_rows(type, MVD_METRIC_DOT, nullptr, rows, count, cols, squares);
}

void screen_rows(mvd_type type, const Screening& asked, std::vector<Candidate>& candidates) {
  HWY_DYNAMIC_DISPATCH(screen_rows_on_target)(type, asked, candidates);
}

}  // namespace mvd::core
#endif
