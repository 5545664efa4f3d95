#pragma once

#include <cmath>

#include "table/optimizers/optimizer.h"

namespace mvd::core {

// FTRL-proximal: McMahan and others, 2013.
template <class T>
struct Ftrl {
  static constexpr Optimizer kAbout = {
      .name = "ftrl",
      .settings = {{{"lr", 0.1, Range::kPositive}, {"beta", 1}, {"l2"}}},
      .parts = {"z", "n"},
      .applies_l1 = true};

  explicit Ftrl(const Parameters& given)
      : inverse_lr(T(1 / given["lr"])),
        beta(T(given["beta"])),
        l1(T(given["l1"])),
        l2(T(given["l2"])) {}

  void step(T& weight, T gradient, T& z, T& n) const {
    const T old_root = std::sqrt(n);
    n += gradient * gradient;
    const T root = std::sqrt(n);
    z += gradient - (root - old_root) * inverse_lr * weight;
    const T curvature = (beta + root) * inverse_lr + l2;
    const T minimum = (std::copysign(l1, z) - z) / curvature;
    weight = std::abs(z) <= l1 || curvature == 0 ? 0 : minimum;
  }

  T inverse_lr, beta, l1, l2;
};

}  // namespace mvd::core
