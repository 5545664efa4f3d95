#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "store/optimizer.h"

namespace mvd::core {

// A backup is the weight as a worker last left it. State starts as +0, which therefore means that
// there is none yet; the backup of a weight of zero is -0.
template <class T>
[[gnu::always_inline]] inline bool is_backup(T value) {
  return std::bit_cast<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>(value) !=
         0;
}

template <class T>
[[gnu::always_inline]] inline T backup_of(T weight) {
  return weight == 0 ? -T{0} : weight;
}

template <class T>
[[gnu::always_inline]] inline T drift_since(T backup, T weight) {
  return is_backup(backup) ? weight - backup : 0;
}

// Delay-compensated SGD: Zheng and others, 2017.
template <class T>
struct DcAsgd {
  static constexpr Optimizer kAbout = {.name = "dcasgd",
                                       .settings = {{{"lr", 0.01}, {"lambda", 0.1}}},
                                       .parts = {"backup"},
                                       .has_backups = true};

  explicit DcAsgd(const Parameters& given) : lr(T(given["lr"])), lambda(T(given["lambda"])) {}

  void step(T& weight, T gradient, T& backup) const {
    weight -= lr * (gradient + lambda * gradient * gradient * drift_since(backup, weight));
    backup = backup_of(weight);
  }

  T lr, lambda;
};

}  // namespace mvd::core
