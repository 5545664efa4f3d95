#include "store/initial_values.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/threads.h"
#include "store/normal.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

constexpr std::uint64_t kElementsPerPart = 1 << 18;

// A hash and not a generator, so that a value does not depend on the shape or on who computes it.
XXH128_hash_t random_bits(std::uint64_t seed, std::uint64_t row, std::uint64_t column) {
  const std::array<std::uint64_t, 3> key = {seed, row, column};
  return XXH3_128bits(key.data(), sizeof key);
}

// In [0, 1).
double unit(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

template <class T>
T uniform(double low, double high, std::uint64_t bits) {
  if constexpr (std::is_integral_v<T>) {
    const auto first = static_cast<__int128_t>(low);
    const auto span = static_cast<__uint128_t>(static_cast<__int128_t>(high) - first);
    return static_cast<T>(first + static_cast<__int128_t>(span * bits >> 64));
  } else {
    const auto value = static_cast<T>(std::lerp(low, high, unit(bits)));
    return value < static_cast<T>(high) ? value : static_cast<T>(low);  // rounding reached the end
  }
}

template <class T>
T initial_value(const Spec& spec, std::uint64_t row, std::uint64_t column) {
  const XXH128_hash_t bits = random_bits(spec.seed, row, column);
  if (spec.init == MVD_INIT_UNIFORM) return uniform<T>(spec.init_a, spec.init_b, bits.low64);
  // The Box-Muller transform, as version 1 had it.
  const double radius = std::sqrt(-2 * std::log(1 - unit(bits.low64)));
  const double angle = 2 * std::numbers::pi * unit(bits.high64);
  return static_cast<T>(spec.init_a + spec.init_b * radius * std::cos(angle));
}

// Each row has a stream, or one for each 2^32 columns.
template <class T>
void fill_normal(const Spec& spec, std::uint64_t id, std::uint64_t first, std::span<T> values) {
  constexpr std::size_t kAtOnce = 256;
  std::array<float, kAtOnce> drawn;
  for (std::size_t done = 0, count = 0; done < values.size(); done += count) {
    const std::uint64_t column = first + done;
    count = std::min(values.size() - done, kAtOnce - column % kAtOnce);
    const XXH128_hash_t bits = random_bits(spec.seed, id, column >> 32);
    draw_normal(
        {static_cast<std::uint32_t>(bits.low64), static_cast<std::uint32_t>(bits.low64 >> 32),
         static_cast<std::uint32_t>(bits.high64)},
        static_cast<std::uint32_t>(column), {drawn.data(), count});
    const auto mean = static_cast<T>(spec.init_a);
    const auto deviation = static_cast<T>(spec.init_b);
    for (std::size_t i = 0; i < count; ++i)
      values[done + i] = mean + deviation * static_cast<T>(drawn[i]);
  }
}

}  // namespace

void fill_initial_values(const Spec& spec, std::byte* data, unsigned threads) {
  if (spec.init == MVD_INIT_CONSTANT && spec.init_a == 0) return;
  const Codec codec = spec.codec();
  const std::uint64_t per_part =
      codec.has_scales() ? kElementsPerPart / spec.cols * spec.cols : kElementsPerPart;
  const std::uint64_t elements = spec.rows * spec.cols;
  const std::size_t size = element_bytes(spec.type);
  run_parts((elements - 1) / per_part + 1, threads, [&](std::size_t part) {
    const std::uint64_t first = part * per_part;
    const std::uint64_t end = std::min(elements, first + per_part);
    std::vector<std::byte> unconverted(codec.converts() ? (end - first) * size : 0);
    std::byte* const out = codec.converts() ? unconverted.data() : data + first * size;
    std::uint64_t row = first / spec.cols;
    std::uint64_t column = first % spec.cols;
    for (std::uint64_t at = first, count = 0; at < end; at += count, column = 0) {
      // A constant is the same in every row.
      count = spec.init == MVD_INIT_CONSTANT ? end - at : std::min(end - at, spec.cols - column);
      fill_initial_columns(spec, id_in_table(spec, row++), column, count,
                           out + (at - first) * size);
    }
    if (codec.converts())
      codec.encode(out, unconverted.size(), data + codec.stored_bytes(first * size));
  });
}

void fill_initial_columns(const Spec& spec, std::uint64_t id, std::uint64_t first,
                          std::size_t count, std::byte* out) {
  visit_type(spec.type, [&]<class T>(T) {
    T* const values = reinterpret_cast<T*>(out);
    if (spec.init == MVD_INIT_CONSTANT) {
      std::fill_n(values, count, static_cast<T>(spec.init_a));
      return;
    }
    if (spec.init == MVD_INIT_NORMAL && spec.generator == Spec::Generator::kVersion2)
      return fill_normal<T>(spec, id, first, {values, count});
    for (std::size_t i = 0; i < count; ++i) values[i] = initial_value<T>(spec, id, first + i);
  });
}

}  // namespace mvd::core
