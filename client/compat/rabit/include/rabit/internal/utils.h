#pragma once

#include <cstdarg>
#include <cstdio>
#include <cstring>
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
  throw rabit::Error(message);
}

template <class... Arguments>
void Error(const char* format, Arguments... arguments) {
  Check(false, format, arguments...);
}

inline void Printf(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::fputs(detail::Format(format, arguments).c_str(), stdout);
  va_end(arguments);
}

template <class... Arguments>
void Assert(bool holds, const char* format, Arguments... arguments) {
  Check(holds, format, arguments...);
}

}  // namespace utils

/// The elements of a vector or string, or null if it has none.
template <class List>
auto BeginPtr(List& items) -> decltype(&items[0]) {
  return items.empty() ? nullptr : &items[0];
}

}  // namespace rabit
