#pragma once

#include <cmath>
#include <limits>

namespace mvd::core {

// For storing state that decays. Left alone it would come to rest at a denormal number, which
// rounding keeps from shrinking, and which costs some processors a hundred cycles at every step.
template <class T>
[[gnu::always_inline]] inline T without_denormal(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? 0 : value;
}

}  // namespace mvd::core
