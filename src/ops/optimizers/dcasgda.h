#pragma once

#include <cmath>

#include "ops/optimizers/dcasgd.h"
#include "ops/optimizers/decay.h"

namespace mvd::core {

// DcAsgd with the compensation divided by the root of a running mean square.
template <class T>
struct AdaptiveDcAsgd {
  static constexpr Optimizer kAbout = {.name = "dcasgda",
                                       .settings = {{{"lr", 0.01},
                                                     {"lambda", 0.1},
                                                     {"momentum", 0.95, Range::kUpToOne},
                                                     {"eps", 1e-7, Range::kPositive}}},
                                       .parts = {"backup", "mean_square"},
                                       .squares = "mean_square",
                                       .has_backups = true};

  explicit AdaptiveDcAsgd(const Parameters& given)
      : lr(T(given["lr"])),
        lambda(T(given["lambda"])),
        momentum(T(given["momentum"])),
        gain(T(1 - given["momentum"])),
        eps(T(given["eps"])) {}

  void step(T& weight, T gradient, T& backup, T& mean_square) const {
    const T square = gradient * gradient;
    mean_square = without_denormal(momentum * mean_square + gain * square);
    const T drift = drift_since(backup, weight);
    weight -= lr * (gradient + lambda * square * drift / std::sqrt(mean_square + eps));
    backup = backup_of(weight);
  }

  T lr, lambda, momentum, gain, eps;
};

}  // namespace mvd::core
