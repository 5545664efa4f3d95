// The built-in row functions, as kernels on spans. To add one, add a line to kernels.cpp.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "store/element.h"

namespace mvd::core {

template <class Kernel>
struct ByType {
  constexpr Kernel operator[](mvd_type type) const {
    switch (element_of(type)) {
      case Element::kF32: return f32;
      case Element::kF64: return f64;
      case Element::kI32: return i32;
      case Element::kI64: return i64;
    }
    __builtin_unreachable();
  }

  Kernel f32, f64, i32, i64;
};

enum class Merge : std::uint8_t { kSum, kMax, kMin };

// A NaN on either side gives a NaN.
template <Merge kMerge, class T>
[[gnu::always_inline]] inline T merged(T a, T b) {
  if constexpr (kMerge == Merge::kSum) return a + b;
  return (kMerge == Merge::kMax ? b > a : b < a) || std::isnan(b) ? b : a;
}

// What some elements come to. Its range takes the square of any double.
using Partial = long double;

struct Reducer {
  // Of at most 2^24 elements. A function of one row does not read `y`.
  using Fold = Partial (*)(const std::byte* x, const std::byte* y, std::size_t count);

  [[nodiscard]] Partial merged(Partial a, Partial b) const {
    if (merge == Merge::kSum) return a + b;
    return merge == Merge::kMax ? core::merged<Merge::kMax>(a, b) : core::merged<Merge::kMin>(a, b);
  }
  [[nodiscard]] double finished(Partial total) const {
    return static_cast<double>(takes_root ? std::sqrt(total) : total);
  }

  std::string_view name;
  bool is_paired;
  Merge merge;
  double of_nothing;
  bool takes_root;
  ByType<Fold> folds;
};

struct Mapper {
  static constexpr std::size_t kMostInputs = 3;
  using Inputs = std::array<const std::byte*, kMostInputs>;
  // `out` overlaps no input.
  using Map = void (*)(const Inputs& in, std::byte* out, std::size_t count);

  std::string_view name;
  std::size_t inputs;
  ByType<Map> maps;  // null for integers if it needs floats
};

// With the kernels for this CPU.
std::span<const Reducer> reducers();
std::span<const Mapper> mappers();

}  // namespace mvd::core
