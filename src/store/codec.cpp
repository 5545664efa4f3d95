#include "store/codec.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "store/codec.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "store/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// The bits of floats with no sign are in the order of their sizes, with NaNs last.
std::uint32_t largest_bits(const float* values, std::size_t count) {
  std::int32_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (std::size_t i = 0; i < count; ++i)
    largest = std::max(largest, std::bit_cast<std::int32_t>(values[i]) & INT32_MAX);
  return static_cast<std::uint32_t>(largest);
}

namespace {

// The scale keeps 17 bits, so that its products with 7 are exact, and give the same scale again.
void quantise(const float* values, std::size_t cols, std::int8_t* out) {
  const auto largest = std::bit_cast<float>(largest_bits(values, cols));
  float scale = std::numeric_limits<float>::quiet_NaN();
  if (std::isfinite(largest)) {
    scale = std::bit_cast<float>(std::bit_cast<std::uint32_t>(largest / 127) & ~0x7fU);
    scale = std::max(scale, std::numeric_limits<float>::min());
    cover(cols, [=](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
      const hn::Rebind<std::int8_t, decltype(tag)> bytes;
      const auto steps = hn::NearestInt(hn::Div(hn::LoadU(tag, values + at), hn::Set(tag, scale)));
      hn::StoreU(hn::DemoteTo(bytes, steps), bytes, out + at);
    });
  } else {
    std::fill_n(out, cols, 0);
  }
  std::memcpy(out + cols, &scale, sizeof scale);
}

}  // namespace

void decode_on_target(const Codec& codec, std::size_t cols, const std::byte* rows,
                      std::uint64_t first, std::size_t count, float* out) {
  visit_narrow(codec, [&]<class Stored>(Stored) MVD_INLINE_LAMBDA {
    const auto* const stored = reinterpret_cast<const Stored*>(rows);
    if (!codec.has_scales()) return widen(stored + first, 1, count, out);
    const Stored* row = stored + first / cols * (cols + sizeof(float));
    for (std::size_t col = first % cols; count > 0; col = 0, row += cols + sizeof(float)) {
      const std::size_t some = std::min(count, cols - col);
      widen(row + col, scaled(1.0F, row, cols), some, out);
      out += some;
      count -= some;
    }
  });
}

void encode_on_target(const Codec& codec, std::size_t cols, const float* values, std::size_t count,
                      std::byte* out, const Noise* noise) {
  visit_narrow(codec, [&]<class Stored>(Stored) MVD_INLINE_LAMBDA {
    auto* to = reinterpret_cast<Stored*>(out);
    if constexpr (std::is_same_v<Stored, std::int8_t>) {
      for (std::size_t at = 0; at < count; at += cols, to += cols + sizeof(float))
        quantise(values + at, cols, to);
    } else if (noise != nullptr) {
      round_stochastically(count, *noise, to, [=](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
        return hn::LoadU(tag, values + at);
      });
    } else {
      cover(count, [=](auto tag, std::size_t at) MVD_INLINE_LAMBDA {
        store_as(tag, hn::LoadU(tag, values + at), ToNearest(), to + at);
      });
    }
  });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(decode_on_target);
HWY_EXPORT(encode_on_target);
HWY_EXPORT(largest_bits);

void Codec::decode(const std::byte* rows, std::uint64_t offset, std::size_t bytes,
                   std::byte* out) const {
  if (!converts_) return static_cast<void>(std::memcpy(out, rows + offset, bytes));
  HWY_DYNAMIC_DISPATCH(decode_on_target)
  (*this, cols_, rows, offset / sizeof(float), bytes / sizeof(float),
   reinterpret_cast<float*>(out));
}

void Codec::encode(const std::byte* values, std::size_t bytes, std::byte* out) const {
  if (!converts_) return static_cast<void>(std::memcpy(out, values, bytes));
  HWY_DYNAMIC_DISPATCH(encode_on_target)
  (*this, cols_, reinterpret_cast<const float*>(values), bytes / sizeof(float), out, nullptr);
}

void Codec::encode(const std::byte* values, std::size_t bytes, std::byte* out, Noise noise) const {
  HWY_DYNAMIC_DISPATCH(encode_on_target)
  (*this, cols_, reinterpret_cast<const float*>(values), bytes / sizeof(float), out, &noise);
}

void Codec::round(std::byte* values, std::size_t bytes) const {
  if (!converts_) return;
  thread_local Scratch<std::byte> scratch;
  std::byte* const stored = scratch.take(stored_bytes(bytes)).data();
  encode(values, bytes, stored);
  decode(stored, 0, bytes, values);
}

std::optional<std::size_t> Codec::find_misfit(const float* values, std::size_t count) const {
  // The least size that rounds to infinity.
  const float end = stored_ == MVD_F16    ? 65520
                    : stored_ == MVD_BF16 ? 0x1.ffp127F
                                          : std::numeric_limits<float>::infinity();
  if (std::bit_cast<float>(HWY_DYNAMIC_DISPATCH(largest_bits)(values, count)) < end)
    return std::nullopt;
  const float* const found = std::find_if(values, values + count, [&](float value) {
    return std::isfinite(value) ? std::abs(value) >= end : has_scales();
  });
  return found < values + count ? std::optional<std::size_t>(found - values) : std::nullopt;
}

}  // namespace mvd::core
#endif
