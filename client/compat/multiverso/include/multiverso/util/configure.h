#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace multiverso {
namespace detail {

void SetFlag(const std::string& name, const std::string& value);

inline std::string FlagText(const std::string& value) { return value; }
inline std::string FlagText(const char* value) { return value; }
inline std::string FlagText(bool value) { return value ? "true" : "false"; }
template <class Number>
auto FlagText(Number value) -> decltype(std::to_string(value)) {
  return std::to_string(value);
}

}  // namespace detail

// Takes effect at the next MV_Init, unless its arguments have the flag too.
template <class T>
void SetCMDFlag(const std::string& name, const T& value) {
  detail::SetFlag(name, detail::FlagText(value));
}

}  // namespace multiverso
#pragma GCC visibility pop
