#pragma once

#include <cstdarg>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace rabit {

/// What a failed call or check throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

namespace detail {

inline std::string Format(const char* format, std::va_list arguments) {
  std::va_list again;
  va_copy(again, arguments);
  const int length = std::vsnprintf(nullptr, 0, format, again);
  va_end(again);
  std::string text(length > 0 ? static_cast<std::size_t>(length) + 1 : 1, '\0');
  std::vsnprintf(&text.front(), text.size(), format, arguments);
  text.pop_back();
  return text;
}

}  // namespace detail

namespace utils {

/// Throws unless `holds`, with a message as printf would make it.
inline void Check(bool holds, const char* format, ...) {
  if (holds) return;
  std::va_list arguments;
  va_start(arguments, format);
  const std::string message = detail::Format(format, arguments);
  va_end(arguments);
  throw Error(message);
}

template <class... Arguments>
void Assert(bool holds, const char* format, Arguments... arguments) {
  Check(holds, format, arguments...);
}

}  // namespace utils
}  // namespace rabit
