#pragma once

#include <algorithm>
#include <cmath>

#include "ops/optimizers/decay.h"
#include "store/optimizer.h"

namespace mvd::core {

// Kingma and Ba, 2015. Each row counts its own steps, so a rare row is corrected as a new one is;
// `global_step` stands in for that count, as in frameworks that keep one for the whole table.
template <class T>
struct Adam {
  static constexpr Optimizer kAbout = {.name = "adam",
                                       .settings = {{{"lr", 0.001},
                                                     {"beta1", 0.9, Range::kBelowOne},
                                                     {"beta2", 0.999, Range::kBelowOne},
                                                     {"eps", 1e-8, Range::kPositive},
                                                     {"global_step"}}},
                                       .parts = {"m", "v"},
                                       .row_value = "steps",
                                       .squares = "v"};

  explicit Adam(const Parameters& given)
      : lr(given["lr"]),
        global_step(given["global_step"]),
        log_beta1(std::log(given["beta1"])),
        log_beta2(std::log(given["beta2"])),
        gain1(T(1 - given["beta1"])),
        gain2(T(1 - given["beta2"])),
        eps(T(given["eps"])) {}

  void begin_row(double& steps, double /*mean_square*/) {
    // Rows often have equal counts, and the powers cost as much as the rest of a narrow row's step.
    constexpr double kMostSteps = 0x1p53;  // a count that was set may be past any integer
    steps = std::min(steps + 1, kMostSteps);
    const double t = global_step > 0 ? std::min(global_step, kMostSteps) : steps;
    Factors& known = recent[static_cast<std::uint64_t>(t) % recent.size()];
    if (known.steps != t) {
      known = {t, T(lr / correction(t * log_beta1)), T(1 / std::sqrt(correction(t * log_beta2)))};
    }
    now = known;
  }

  void step(T& weight, T gradient, T& m, T& v) const {
    m = without_denormal((1 - gain1) * m + gain1 * gradient);
    v = without_denormal((1 - gain2) * v + gain2 * gradient * gradient);
    weight -= now.rate * m / (now.root_scale * std::sqrt(v) + eps);
  }

  // 1 - beta^steps. Below -40 the power is less than a rounding error, and exp is slow to say so.
  static double correction(double log_power) {
    return log_power < -40 ? 1 : 1 - std::exp(log_power);
  }

  double lr, global_step, log_beta1, log_beta2;
  T gain1, gain2, eps;
  struct Factors {
    double steps;
    T rate, root_scale;
  } now{};
  std::array<Factors, 32> recent{};
};

}  // namespace mvd::core
