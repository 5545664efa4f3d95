// What Get, set and Add do to the values of a record. Compiled once for each SIMD target.
#if defined(MVD_OPS_ROW_KERNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_OPS_ROW_KERNELS_INL_H_
#undef MVD_OPS_ROW_KERNELS_INL_H_
#else
#define MVD_OPS_ROW_KERNELS_INL_H_
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "simd/spans-inl.h"
#include "store/codec-inl.h"
#include "store/row_map.h"
#include "store/schema.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// Copies go by the size of an element alone, and integers add as unsigned so that they wrap.
template <class T>
using BitsOf = hwy::UnsignedFromSize<sizeof(T)>;
template <Verb kVerb, class T>
using LaneOf = std::conditional_t<kVerb == Verb::kAdd && std::is_floating_point_v<T>, T, BitsOf<T>>;

template <class Span>
class GetKernel {
 public:
  using Lane = typename Span::Lane;

  HWY_INLINE GetKernel(std::size_t bytes, std::byte* out) : bytes_(bytes), out_(out) {}

  HWY_INLINE void operator()(const std::byte* values) const {
    Span(bytes_ / sizeof(Lane))
        .copy(reinterpret_cast<const Lane*>(values), reinterpret_cast<Lane*>(out_));
  }

 private:
  std::size_t bytes_;
  std::byte* out_;
};

// A short row stays in registers between the redo buffer and the table.
template <Verb kVerb, class Span>
class WriteKernel {
 public:
  using Lane = typename Span::Lane;
  static constexpr bool kIsOneStore = Span::kFixedBytes == sizeof(Lane);

  HWY_INLINE WriteKernel(std::size_t bytes, const std::byte* given)
      : span_(bytes / sizeof(Lane)), given_(reinterpret_cast<const Lane*>(given)) {}

  HWY_INLINE void operator()(const Change& change) {
    Lane* const to = reinterpret_cast<Lane*>(change.to[0]);
    if constexpr (kVerb == Verb::kAdd) {
      span_.sum(reinterpret_cast<const Lane*>(change.from[0]), given_, to);
    } else {
      span_.copy(given_, to);
    }
  }

  HWY_INLINE void copy(const Change& change) const {
    span_.repeat(reinterpret_cast<const Lane*>(change.to[0]),
                 reinterpret_cast<Lane*>(change.stored[0]));
  }

 protected:
  Span span_;

 private:
  const Lane* given_;
};

// In the place of a span class, for whole rows that are read and written as they are stored.
template <class Stored>
struct NarrowRow {
  static constexpr std::size_t kFixedBytes = 0;
};

template <class Span>
inline constexpr bool kIsNarrow = false;
template <class Stored>
inline constexpr bool kIsNarrow<NarrowRow<Stored>> = true;

template <class Stored>
class GetKernel<NarrowRow<Stored>> {
 public:
  HWY_INLINE GetKernel(std::size_t bytes, std::byte* out)
      : cols_(bytes / sizeof(float)), out_(reinterpret_cast<float*>(out)) {}

  HWY_INLINE void operator()(const std::byte* values) const {
    const auto* const row = reinterpret_cast<const Stored*>(values);
    widen(row, scaled(1.0F, row, cols_), cols_, out_);
  }
  HWY_INLINE void of_copy(const std::byte* values) const {
    std::memcpy(out_, values, cols_ * sizeof(float));
  }

 private:
  std::size_t cols_;
  float* out_;
};

template <class Half>
class WriteKernel<Verb::kAdd, NarrowRow<Half>> {
 public:
  static constexpr bool kRounds = true;

  HWY_INLINE WriteKernel(std::size_t bytes, const std::byte* given)
      : cols_(bytes / sizeof(float)), given_(reinterpret_cast<const float*>(given)) {}

  HWY_INLINE void operator()(const Change& change) const {
    round_stochastically(cols_, change.noise, reinterpret_cast<Half*>(change.to[0]),
                         [row = reinterpret_cast<const Half*>(change.from[0]), given = given_](
                             auto tag, std::size_t at) MVD_INLINE_LAMBDA {
                           return hn::Add(load_as(tag, row + at), hn::LoadU(tag, given + at));
                         });
  }

  // In the pieces that were just stored, which a wider load would have to wait for.
  HWY_INLINE void copy(const Change& change) const {
    const auto* const from = reinterpret_cast<const std::uint16_t*>(change.to[0]);
    auto* const to = reinterpret_cast<std::uint16_t*>(change.stored[0]);
    if (cols_ % kRoundedAtOnce == 0) {
      ExactSpan<std::uint16_t, kRoundedAtOnce> span(kRoundedAtOnce);
      for (std::size_t at = 0; at < cols_; at += kRoundedAtOnce) span.copy(from + at, to + at);
      return;
    }
    cover(cols_, [=](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
      const hn::Rebind<std::uint16_t, decltype(tag)> halves;
      hn::StoreU(hn::LoadU(halves, from + at), halves, to + at);
    });
  }

 private:
  std::size_t cols_;
  const float* given_;
};

constexpr Rounding rounding_of(Verb verb) {
  return verb == Verb::kAdd ? Rounding::kStochastic : Rounding::kNearest;
}

// Returns Loop<Access>::For<Span>::kValue for a narrow table. A set needs no speed of its own, and
// nothing adds to i8.
template <Verb kVerb, template <Verb, Access> class Loop>
auto for_narrow(const Codec& codec) {
  return visit_narrow(codec, []<class Stored>(Stored) {
    if constexpr (kVerb == Verb::kGet) {
      return Loop<kVerb, Access::kLocked>::template For<NarrowRow<Stored>>::kValue;
    } else if constexpr (kVerb == Verb::kAdd && sizeof(Stored) == 2) {
      return Loop<kVerb, Access::kAny>::template For<NarrowRow<Stored>>::kValue;
    } else {
      return Loop<kVerb, Access::kAny>::template For<LongSpan<LaneOf<kVerb, float>>>::kValue;
    }
  });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
