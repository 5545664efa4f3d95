// The Box-Muller transform in loops that the compiler vectorises. They use only what IEEE 754
// rounds exactly, and are compiled with no fused multiplications.
#include "store/normal.h"

#include <bit>
#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "store/normal.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// The multipliers are those that Wellons found to leave the least bias.
HWY_INLINE std::uint32_t mix(std::uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x7feb352dU;
  bits = (bits ^ bits >> 15) * 0x846ca68bU;
  return bits ^ bits >> 16;
}

// With x = m 2^e and m near 1, it is e ln 2 + 2 artanh((m - 1) / (m + 1)).
HWY_INLINE float logarithm(float x) {
  constexpr auto kLeastMantissa = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const auto bits = __builtin_bit_cast(std::int32_t, x);
  const std::int32_t exponent = (bits - kLeastMantissa) >> 23;
  const float mantissa = __builtin_bit_cast(float, bits - exponent * (1 << 23));
  const float s = (mantissa - 1) / (mantissa + 1);
  const float q = s * s;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         s * (2 + q * (2.0F / 3 + q * (2.0F / 5 + q * (2.0F / 7 + q * (2.0F / 9)))));
}

// Within a quarter turn of zero.
HWY_INLINE float sine(float x) {
  const float q = x * x;
  return x * (1 - q * (1.0F / 6 -
                       q * (1.0F / 120 -
                            q * (1.0F / 5040 - q * (1.0F / 362880 - q * (1.0F / 39916800))))));
}

}  // namespace

void draw_normal_on_target(std::array<std::uint32_t, 3> stream, std::uint32_t first, float* values,
                           std::uint32_t count) {
  const std::uint32_t start = stream[0] + first;
  const std::uint32_t for_radius = stream[1];
  const std::uint32_t for_angle = stream[2];
#pragma omp simd
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t bits = mix(mix(start + i) ^ for_radius);
    const float unit = (static_cast<float>(static_cast<std::int32_t>(bits >> 1)) + 0.5F) * 0x1p-31F;
    const float angle = static_cast<float>(static_cast<std::int32_t>(mix(bits + for_angle))) *
                        (std::numbers::pi_v<float> * 0x1p-32F);
    values[i] = __builtin_sqrtf(-2 * logarithm(unit)) * sine(angle);
  }
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(draw_normal_on_target);

void draw_normal(const std::array<std::uint32_t, 3>& stream, std::uint32_t first,
                 std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(draw_normal_on_target)
  (stream, first, values.data(), static_cast<std::uint32_t>(values.size()));
}

}  // namespace mvd::core
#endif
