#pragma once

#include <cmath>

#include "store/optimizer.h"

namespace mvd::core {

// Duchi, Hazan and Singer, 2011.
template <class T>
struct AdaGrad {
  static constexpr Optimizer kAbout = {
      .name = "adagrad",
      .settings = {{{"lr", 0.01}, {"eps", 1e-10, Range::kPositive}, {"initial_sum"}}},
      .parts = {"sum"},
      .squares = "sum"};

  explicit AdaGrad(const Parameters& given)
      : lr(T(given["lr"])), eps(T(given["eps"])), initial_sum(T(given["initial_sum"])) {}

  void step(T& weight, T gradient, T& sum) const {
    sum += gradient * gradient;
    weight -= lr * gradient / (std::sqrt(initial_sum + sum) + eps);
  }

  T lr, eps, initial_sum;
};

}  // namespace mvd::core
