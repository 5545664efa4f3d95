#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "store/optimizer.h"

namespace mvd::core {

// FTRL-proximal: McMahan and others, 2013. The paper computes the weight from z, and so would
// discard any that it had not computed itself. Here z is solved from the weight instead, which
// gives the same steps. Only a weight of zero leaves z open, anywhere within l1.
template <class T>
struct Ftrl {
  static constexpr Optimizer kAbout = {
      .name = "ftrl",
      .settings = {{{"lr", 0.1, Range::kPositive}, {"beta", 1}, {"l2"}}},
      .parts = {"z", "n"},
      .squares = "n",
      .applies_l1 = true};

  explicit Ftrl(const Parameters& given)
      : inverse_lr(T(1 / given["lr"])),
        least_curvature(T(given["beta"] / given["lr"] + given["l2"])),
        l1(T(given["l1"])) {}

  void step(T& weight, T gradient, T& z, T& n) const {
    // An infinite sum would make the weight NaN.
    n = std::min(n + gradient * gradient, std::numeric_limits<T>::max());
    const T curvature = std::sqrt(n) * inverse_lr + least_curvature;
    const T at_zero = std::abs(z) <= l1 ? z : 0;
    z = gradient + (weight == 0 ? at_zero : -weight * curvature - std::copysign(l1, weight));
    const T minimum = (std::copysign(std::min(std::abs(z), l1), z) - z) / curvature;
    weight = curvature == 0 ? weight : minimum;
  }

  T inverse_lr, least_curvature, l1;
};

}  // namespace mvd::core
