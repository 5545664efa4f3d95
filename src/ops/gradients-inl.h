// The gradient that a row is stepped with: gathered from a call's buffer, merged, scaled and
// clipped. Compiled once for each SIMD target.

#if defined(MVD_OPS_GRADIENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_OPS_GRADIENTS_INL_H_
#undef MVD_OPS_GRADIENTS_INL_H_
#else
#define MVD_OPS_GRADIENTS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "ops/optimizers/formula-inl.h"
#include "ops/step_loops.h"
#include "simd/look_ahead.h"
#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// Gradients that count as they were given.
template <class T>
struct PlainRows {
  const T* given;
  std::size_t cols;
  std::size_t stride;
  const std::uint32_t* next;
  const std::uint32_t* bag_of;  // null if each entry has a row
};

// Of `entry` and the later ones with its id. So few instructions let many rows' misses overlap.
template <class Span, class T = typename Span::Lane>
void sum_repeats(const PlainRows<T>& given, std::uint32_t entry, T* total) {
  const PlainRows<T> rows = given;
  Span span(rows.cols);
  span.start(total);
  for (; entry != Repeats::kEnd; entry = rows.next[entry]) {
    const std::size_t row = rows.bag_of != nullptr ? rows.bag_of[entry] : entry;
    span.accumulate(1, rows.given + row * rows.stride, total);
  }
  span.finish(total);
}

template <class Span>
struct SumRepeats {
  static constexpr auto kValue = &sum_repeats<Span>;
};

template <class Span, class T = typename Span::Lane>
void add_bags(const Bags& bags, std::size_t cols, const T* gradients, const std::uint32_t* places,
              T* sums) {
  constexpr std::size_t kBagsAhead = 16;
  if constexpr (Span::kFixedBytes != 0) cols = Span::kFixedBytes / sizeof(T);
  const std::size_t stride = bags.stride_for(cols);
  const std::span<const std::uint32_t> offsets = bags.offsets;
  const RowFetcher fetcher(cols * sizeof(T));
  Span span(cols);
  for (std::size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
    const T* const gradient = gradients + bag * stride;
    if (bag + kBagsAhead + 1 < offsets.size())
      fetcher.fetch<Intent::kRead>(
          reinterpret_cast<const std::byte*>(gradient + kBagsAhead * stride));
    const std::uint32_t end = offsets[bag + 1];
    for (std::uint32_t entry = offsets[bag]; entry < end; ++entry) {
      T* const sum = sums + places[entry] * cols;
      span.sum(sum, gradient, sum);
    }
  }
}

template <class Span>
struct AddBags {
  static constexpr auto kValue = &add_bags<Span>;
};

template <class T>
class Gradients {
 public:
  // `work` has room for a row, or for the most elements that of_elements() will get.
  Gradients(const StepInput& job, std::size_t cols, T* work)
      : given_(reinterpret_cast<const T*>(job.gradients)),
        cols_(cols),
        next_(job.repeats.next.data()),
        bags_(job.bags),
        bag_of_(job.bag_of),
        stride_(bags_ != nullptr ? bags_->stride_for(cols) : cols),
        merge_(job.method.merge),
        masked_(bags_ != nullptr && bags_->pooling == MVD_POOL_MAX),
        scale_(T(job.method.parameters["grad_scale"])),
        clip_norm_(job.method.parameters["clip_norm"]),
        clip_value_(T(job.method.parameters["clip_value"])),
        is_plain_(
            clip_norm_ == 0 && clip_value_ == 0 &&
            (bags_ == nullptr || (bags_->pooling == MVD_POOL_SUM && bags_->weights == nullptr))),
        work_(work),
        sum_(for_length<T, SumRepeats>(cols)) {}

  // The gradient for the next step of an id. Moves `entry` past those that went into it.
  HWY_INLINE Gradient<T> take(std::uint32_t& entry) const {
    const std::uint32_t first = std::exchange(entry, next_[entry]);
    if (is_plain_ && entry == Repeats::kEnd) [[likely]]
      return {row_of(first), scale_};
    return merged(first, entry);
  }

  // The gradient that was given for an entry.
  HWY_INLINE const T* row_of(std::uint32_t entry) const {
    return given_ + (bags_ != nullptr ? bag_of_[entry] : entry) * stride_;
  }

  Gradient<T> of_elements(std::uint64_t first, std::size_t count) const {
    return clipped({given_ + first, scale_}, count);
  }

 private:
  HWY_NOINLINE Gradient<T> merged(std::uint32_t first, std::uint32_t& entry) const {
    if (is_plain_ && merge_) {
      entry = Repeats::kEnd;
      sum_({given_, cols_, stride_, next_, bag_of_}, first, work_);
      return {work_, scale_};
    }
    if (!masked_ && (!merge_ || entry == Repeats::kEnd))
      return clipped({row_of(first), factor_of(first) * scale_}, cols_);
    LongSpan<T>(cols_).start(work_);
    add(first);
    for (; merge_ && entry != Repeats::kEnd; entry = next_[entry]) add(entry);
    return clipped({work_, scale_}, cols_);
  }

  HWY_INLINE T factor_of(std::uint32_t entry) const {
    if (bags_ == nullptr) return 1;
    if (bags_->pooling != MVD_POOL_MEAN) return bags_->weight<T>(entry);
    return 1 / static_cast<T>(bags_->offsets[bag_of_[entry] + 1] - bags_->offsets[bag_of_[entry]]);
  }

  void add(std::uint32_t entry) const {
    const T* const row = row_of(entry);
    T* const total = work_;
    if (!masked_) return LongSpan<T>(cols_).accumulate(factor_of(entry), row, total);
    const std::int64_t* const winners = bags_->winners + bag_of_[entry] * cols_;
    const auto position = static_cast<std::int64_t>(bags_->position(entry));
#pragma omp simd
    for (std::size_t c = 0; c < cols_; ++c) {
      const T value = row[c];
      total[c] += winners[c] == position ? value : 0;
    }
  }

  HWY_INLINE Gradient<T> clipped(Gradient<T> gradient, std::size_t count) const {
    if (clip_norm_ > 0) {
      const double norm = std::abs(gradient.factor) * norm_of(gradient.values, count);
      if (norm > clip_norm_) gradient.factor = T(gradient.factor * (clip_norm_ / norm));
    }
    if (clip_value_ == 0) return gradient;
    T* const limited = work_;
    const T most = clip_value_;
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const T value = gradient.factor * gradient.values[i];
      limited[i] = std::abs(value) > most ? std::copysign(most, value) : value;
    }
    return {limited, 1};
  }

  const T* const given_;
  const std::size_t cols_;
  const std::uint32_t* const next_;
  const Bags* const bags_;
  const std::uint32_t* const bag_of_;
  const std::size_t stride_;
  const bool merge_;
  const bool masked_;  // a column's gradient goes to its winner alone
  const T scale_;
  const double clip_norm_;
  const T clip_value_;
  const bool is_plain_;  // an id that is not repeated gets its gradient as it was given
  T* const work_;
  void (*const sum_)(const PlainRows<T>&, std::uint32_t, T*);
};

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
