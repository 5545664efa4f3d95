#pragma once

#include <chrono>

namespace rabit {  // NOLINT(modernize-concat-nested-namespaces): C++11
namespace utils {

/// Seconds since 1970.
inline double GetTime() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace utils
}  // namespace rabit
