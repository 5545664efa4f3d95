#include "transport/host_port.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {

HostPort HostPort::parse(std::string_view text) {
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds) fail(MVD_INVALID, "{} is not HOST:PORT: {}", shown_text(text, 300), otherwise);
  };
  const std::size_t colon = text.rfind(':');
  require(text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos,
          "it has no host");
  require(text.find_first_of("; ") == std::string_view::npos,
          "a list has commas between its daemons");
  require(colon != std::string_view::npos && !text.ends_with(']'), "it has no port");
  std::string_view host = text.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  require(!host.empty(), "it has no host");
  require(host.find('/') == std::string_view::npos, "it has a slash");
  require(has_brackets || host.find(':') == std::string_view::npos,
          "an IPv6 address goes in brackets, as in [::1]:7000");
  check_name("host", host);
  HostPort parsed{std::string(host)};
  const char* const end = text.data() + text.size();
  const auto [stop, fault] = std::from_chars(text.data() + colon + 1, end, parsed.port);
  require(fault == std::errc() && stop == end, "a port is a number up to 65535");
  return parsed;
}

std::string HostPort::text() const {
  return host.find(':') != std::string::npos ? fmt::format("[{}]:{}", host, port)
                                             : fmt::format("{}:{}", host, port);
}

}  // namespace mvd::core
