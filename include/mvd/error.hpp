#pragma once

#include <mvd/mvd.h>

#include <chrono>
#include <stdexcept>
#include <string>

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

// C would see only the part before a NUL, which may name something else.
inline const char* whole(const std::string& name) {
  if (name.find('\0') != std::string::npos)
    throw Error(MVD_INVALID, "a name holds a NUL character");
  return name.c_str();
}

}  // namespace detail
}  // namespace mvd
