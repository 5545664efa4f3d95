#pragma once

#include <cmath>

#include "table/optimizers/optimizer.h"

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
        beta(T(given["beta"])),
        l1(T(given["l1"])),
        l2(T(given["l2"])) {}

  void step(T& weight, T gradient, T& z, T& n) const {
    n += gradient * gradient;
    const T curvature = (beta + std::sqrt(n)) * inverse_lr + l2;
    const T at_zero = std::abs(z) <= l1 ? z : 0;
    z = gradient + (weight == 0 ? at_zero : -weight * curvature - std::copysign(l1, weight));
    const T minimum = (std::copysign(l1, z) - z) / curvature;
    if (curvature != 0) weight = std::abs(z) <= l1 ? 0 : minimum;
  }

  T inverse_lr, beta, l1, l2;
};

}  // namespace mvd::core
