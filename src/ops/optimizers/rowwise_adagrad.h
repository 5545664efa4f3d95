#pragma once

#include <cmath>

#include "store/optimizer.h"

namespace mvd::core {

// AdaGrad with one sum for the whole row, which nearly halves the memory.
template <class T>
struct RowwiseAdaGrad {
  static constexpr Optimizer kAbout = {
      .name = "rowwise_adagrad",
      .settings = {{{"lr", 0.01}, {"eps", 1e-10, Range::kPositive}, {"initial_sum"}}},
      .row_value = "sum",
      .needs_mean_square = true};

  explicit RowwiseAdaGrad(const Parameters& given)
      : lr(given["lr"]), eps(given["eps"]), initial_sum(given["initial_sum"]) {}

  void begin_row(double& sum, double mean_square) {
    sum += mean_square;
    rate = T(lr / (std::sqrt(initial_sum + sum) + eps));
  }

  void step(T& weight, T gradient) const { weight -= rate * gradient; }

  double lr, eps, initial_sum;
  T rate = 0;
};

}  // namespace mvd::core
