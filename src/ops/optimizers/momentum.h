#pragma once

#include "ops/optimizers/decay.h"
#include "store/optimizer.h"

namespace mvd::core {

template <class T>
struct Momentum {
  static constexpr Optimizer kAbout = {.name = "momentum",
                                       .settings = {{{"lr", 0.01},
                                                     {"momentum", 0.9, Range::kUpToOne},
                                                     {"dampening", 0, Range::kUpToOne},
                                                     {"nesterov", 0, Range::kZeroOrOne}}},
                                       .parts = {"velocity"}};

  explicit Momentum(const Parameters& given)
      : lr(T(given["lr"])),
        momentum(T(given["momentum"])),
        admitted(T(1 - given["dampening"])),
        nesterov(T(given["nesterov"])) {}

  void step(T& weight, T gradient, T& velocity) const {
    velocity = without_denormal(momentum * velocity + admitted * gradient);
    weight -= lr * (nesterov != 0 ? gradient + momentum * velocity : velocity);
  }

  T lr, momentum, admitted, nesterov;
};

}  // namespace mvd::core
