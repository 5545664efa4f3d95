#pragma once

#include "table/optimizers/optimizer.h"

namespace mvd::core {

// Delay-compensated SGD: Zheng and others, 2017. `backup` is the weight as this worker last left
// it.
template <class T>
struct DcAsgd {
  static constexpr Optimizer kAbout = {
      .name = "dcasgd", .settings = {{{"lr", 0.01}, {"lambda", 0.1}}}, .parts = {"backup"}};

  explicit DcAsgd(const Parameters& given) : lr(T(given["lr"])), lambda(T(given["lambda"])) {}

  void step(T& weight, T gradient, T& backup) const {
    weight -= lr * (gradient + lambda * gradient * gradient * (weight - backup));
    backup = weight;
  }

  T lr, lambda;
};

}  // namespace mvd::core
