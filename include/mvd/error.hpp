#pragma once

#include <mvd/mvd.h>

#include <chrono>
#include <stdexcept>

namespace mvd {

/// What every failed call throws.
class Error : public std::runtime_error {
 public:
  Error(mvd_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] mvd_status status() const noexcept { return status_; }

 private:
  mvd_status status_;
};

/// Any std::chrono duration converts to it.
using Timeout = std::chrono::duration<double>;
inline constexpr Timeout kForever{MVD_FOREVER};

namespace detail {

inline void check(mvd_status status) {
  if (status != MVD_OK) throw Error(status, mvd_last_error());
}

}  // namespace detail
}  // namespace mvd
