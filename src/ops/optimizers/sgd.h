#pragma once

#include "store/optimizer.h"

namespace mvd::core {

template <class T>
struct Sgd {
  static constexpr Optimizer kAbout = {.name = "sgd", .settings = {{{"lr", 0.01}}}};

  explicit Sgd(const Parameters& given) : lr(T(given["lr"])) {}

  void step(T& weight, T gradient) const { weight -= lr * gradient; }

  T lr;
};

}  // namespace mvd::core
