#pragma once

#include <mvd/mvd.h>

#include <chrono>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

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

// Checks call(function, context), where the C function runs `body`. What that throws comes out
// here.
template <class Body, class Call>
void with_callback(Body body, const Call& call) {
  std::pair<Body&, std::exception_ptr> state(body, nullptr);
  const auto function = [](void* context, auto... arguments) {
    auto& [same_body, thrown] = *static_cast<decltype(state)*>(context);
    try {
      same_body(arguments...);
      return 0;
    } catch (...) {
      thrown = std::current_exception();
      return 1;
    }
  };
  const mvd_status status = call(function, &state);
  if (state.second) std::rethrow_exception(state.second);
  check(status);
}

}  // namespace detail
}  // namespace mvd
