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
#include "store/record.h"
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

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
