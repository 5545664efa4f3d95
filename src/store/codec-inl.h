// The loops of Codec, for inner loops to inline. Compiled once for each SIMD target.
#if defined(MVD_STORE_CODEC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_STORE_CODEC_INL_H_
#undef MVD_STORE_CODEC_INL_H_
#else
#define MVD_STORE_CODEC_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <type_traits>

#include "simd/narrow-inl.h"
#include "store/codec.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// Returns visit(Stored()), for a codec that converts.
template <class Visit>
HWY_INLINE auto visit_narrow(const Codec& codec, const Visit& visit) {
  if (codec.has_scales()) return visit(std::int8_t());
  if (codec.stored() == MVD_BF16) return visit(Bf16());
  return visit(F16());
}

// `factor` times what a row's stored numbers are to be multiplied by.
template <class Stored, class T>
HWY_INLINE T scaled(T factor, const Stored* row, std::size_t cols) {
  if constexpr (std::is_same_v<Stored, std::int8_t>) {
    float scale = 0;
    std::memcpy(&scale, row + cols, sizeof scale);
    return factor * scale;
  }
  return factor;
}

template <class Stored>
HWY_INLINE void widen(const Stored* from, float scale, std::size_t count, float* to) {
  cover(count, [=](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
    auto values = load_as(tag, from + at);
    if constexpr (std::is_same_v<Stored, std::int8_t>)
      values = hn::Mul(values, hn::Set(tag, scale));
    hn::StoreU(values, tag, to + at);
  });
}

// Rows of a multiple of this are stored in whole vectors, with a third fewer instructions.
inline constexpr std::size_t kRoundedAtOnce = 4 * hn::MaxLanes(hn::ScalableTag<float>());

// Stores what values_at(tag, position) gives.
template <class Half, class Values>
HWY_INLINE void round_stochastically(std::size_t count, Noise noise, Half* to,
                                     const Values& values_at) {
  constexpr std::size_t kLanes = kRoundedAtOnce / 4;
  alignas(64) static constexpr auto kSteps = [] {
    std::array<std::uint32_t, kLanes> steps{};
    for (std::size_t i = 0; i < kLanes; ++i) steps[i] = Noise{0}.after(i).bits;
    return steps;
  }();
  const auto noises_at = [&](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
    const hn::RebindToUnsigned<decltype(tag)> bits;
    return hn::And(hn::Add(hn::Load(bits, kSteps.data()), hn::Set(bits, noise.after(at).bits)),
                   hn::Set(bits, 0xffff));
  };
#if HWY_TARGET != HWY_SCALAR
  if (count % kRoundedAtOnce == 0) {
    const hn::ScalableTag<float> tag;
    const hn::ScalableTag<std::uint32_t> bits;
    const hn::ScalableTag<std::uint16_t> halves;
    const auto step = hn::BitCast(halves, hn::Set(bits, Noise{0}.after(kLanes).bits));
    auto noises = hn::BitCast(halves, noises_at(tag, 0));
    const auto next = [&](std::size_t at) MVD_INLINE_LAMBDA {
      const auto rounded = narrowed(Half(), tag, values_at(tag, at), hn::BitCast(bits, noises));
      noises = hn::Add(noises, step);
      return hn::BitCast(halves, rounded);
    };
    const auto store_pair = [&](std::size_t at) MVD_INLINE_LAMBDA {
      const auto low = next(at);
      hn::StoreU(hn::ConcatOdd(halves, next(at + kLanes), low), halves,
                 reinterpret_cast<std::uint16_t*>(to + at));
    };
    for (std::size_t at = 0; at < count; at += kRoundedAtOnce) {
      store_pair(at);
      store_pair(at + 2 * kLanes);
    }
    return;
  }
#endif
  cover(count, [&](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
    store_as(tag, values_at(tag, at), noises_at(tag, at), to + at);
  });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
