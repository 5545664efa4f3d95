#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mvd::core {

struct HostPort {
  // "node1:7000", "10.0.0.1:7000" or "[::1]:7000". Throws if it is none of those.
  static HostPort parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  std::string host;
  std::uint16_t port = 0;
};

}  // namespace mvd::core
