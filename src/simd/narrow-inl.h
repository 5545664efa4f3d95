// Vectors of floats from and to narrower numbers in memory, compiled once for each SIMD target.
// Every target gives the same bits.
#if defined(MVD_SIMD_NARROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_SIMD_NARROW_INL_H_
#undef MVD_SIMD_NARROW_INL_H_
#else
#define MVD_SIMD_NARROW_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Each is only its bits, so that overloads can tell them apart.
enum class Bf16 : std::uint16_t {};
enum class F16 : std::uint16_t {};

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const hn::TFromD<Tag>* from) {
  return hn::LoadU(tag, from);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const Bf16* from) {
  const auto halves =
      hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), reinterpret_cast<const std::uint16_t*>(from));
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), halves)));
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const F16* from) {
  const auto values = hn::PromoteTo(tag, hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(),
                                                   reinterpret_cast<const hwy::float16_t*>(from)));
  if constexpr (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) return values;
  // With no instruction for it, Highway takes infinities and NaNs for large numbers.
  const auto exponent = hn::BitCast(tag, hn::Set(hn::RebindToUnsigned<Tag>(), 0x7f800000));
  return hn::IfThenElse(hn::Ge(hn::Abs(values), hn::Set(tag, 65536)), hn::Or(values, exponent),
                        values);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const std::int8_t* from) {
  return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(),
                                          hn::LoadU(hn::Rebind<std::int8_t, Tag>(), from)));
}

// In place of the noise of a stochastic rounding, which has 16 bits in each lane.
struct ToNearest {};

// Adds what makes it right to drop so many low bits.
template <int kDropped, class Bits>
HWY_INLINE Bits nudged(Bits bits, Bits noise) {
  if constexpr (kDropped < 16) noise = hn::ShiftRight<16 - kDropped>(noise);
  return hn::Add(bits, noise);
}

// A tie goes to the even one.
template <int kDropped, class Bits>
HWY_INLINE Bits nudged(Bits bits, ToNearest /*how*/) {
  const hn::DFromV<Bits> tag;
  const Bits odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(tag, 1));
  return hn::Add(hn::Add(bits, odd), hn::Set(tag, (1U << (kDropped - 1)) - 1));
}

// The bits to be stored, in the high half of each lane.
template <class Tag, class How>
HWY_INLINE auto narrowed(Bf16 /*type*/, Tag /*tag*/, hn::Vec<Tag> values, How how) {
  const hn::RebindToUnsigned<Tag> bits;
  return hn::IfThenElse(hn::RebindMask(bits, hn::Eq(values, values)),
                        nudged<16>(hn::BitCast(bits, values), how), hn::Set(bits, 0x7fc00000));
}

// Its exponent has a bias of 15, where a float's has 127.
template <class Tag, class How>
HWY_INLINE auto narrowed(F16 /*type*/, Tag tag, hn::Vec<Tag> values, How how) {
  const hn::RebindToUnsigned<Tag> bits;
  const auto size = hn::Min(hn::Abs(values), hn::Set(tag, 65536));  // which becomes infinity
  auto lifted = size;
  if constexpr (hwy::IsSame<How, ToNearest>()) {
    // A sum with a half has the spacing of the subnormals, so this rounds to those.
    const auto half = hn::Set(tag, 0.5F);
    lifted = hn::Sub(hn::Add(size, half), half);
  }
  // Subnormals have the spacing of the least normal numbers, and the same bits but for one.
  const auto least = hn::Set(tag, 0x1p-14F);
  const auto is_subnormal = hn::Lt(size, least);
  const auto rebiased =
      hn::Sub(hn::BitCast(bits, hn::IfThenElse(is_subnormal, hn::Add(lifted, least), size)),
              hn::IfThenElse(hn::RebindMask(bits, is_subnormal), hn::Set(bits, 113U << 23),
                             hn::Set(bits, 112U << 23)));
  const auto sign = hn::BitCast(bits, hn::And(values, hn::SignBit(tag)));
  return hn::IfThenElse(hn::RebindMask(bits, hn::Eq(values, values)),
                        hn::Or(hn::ShiftLeft<3>(nudged<13>(rebiased, how)), sign),
                        hn::Set(bits, 0x7e000000));
}

template <class Tag, class How, class Half>
HWY_INLINE void store_as(Tag tag, hn::Vec<Tag> values, How how, Half* to) {
  const hn::Rebind<std::uint16_t, Tag> halves;
  const auto bits = hn::BitCast(hn::RebindToSigned<Tag>(),
                                hn::ShiftRight<16>(narrowed(Half(), tag, values, how)));
  hn::StoreU(hn::DemoteTo(halves, bits), halves, reinterpret_cast<std::uint16_t*>(to));
}

// Calls step(tag, position) for vectors of floats that cover `count`. The last may overlap another,
// so no step may write what one reads.
template <std::size_t kLanes = hn::MaxLanes(hn::ScalableTag<float>()), class Step>
HWY_INLINE void cover(std::size_t count, const Step& step) {
  constexpr std::size_t kFewer = kLanes > 4 ? 4 : 1;
  if (count < kLanes) [[unlikely]] {
    if constexpr (kLanes > 1) cover<kFewer>(count, step);
    return;
  }
  const hn::CappedTag<float, kLanes> tag;
  for (std::size_t at = 0; at + kLanes < count; at += kLanes) step(tag, at);
  step(tag, count - kLanes);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
