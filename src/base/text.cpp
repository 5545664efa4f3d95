#include "base/text.h"

#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/locale/utf.hpp>

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/golden_ratio.h"
#include "base/limits.h"
#include "base/wait.h"

namespace mvd::core {
namespace {

template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

void check_name(std::string_view what, std::string_view name) {
  namespace utf = boost::locale::utf;
  if (name.empty()) fail(MVD_INVALID, "the {} is empty", what);
  if (name.size() > kMaxNameBytes) {
    fail(MVD_LIMIT, "the {} is {} bytes long; the limit is {}", what, name.size(), kMaxNameBytes);
  }
  for (const auto* next = name.begin(); next != name.end();) {
    const auto at = next - name.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(next, name.end());
    if (code == utf::illegal || code == utf::incomplete) {
      fail(MVD_INVALID, "the {} is not UTF-8 at byte {}", what, at);
    }
    // These would reverse the rest of a line on a terminal or a page.
    const bool sets_direction =
        (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    if (code < 0x20 || (code >= 0x7f && code < 0xa0) || sets_direction) {
      fail(MVD_INVALID, "the {} holds the control character U+{:04X} at byte {}", what, code, at);
    }
  }
}

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  char bits = 0;
  for (const char each : text) bits |= each;
  if ((bits & 0x80) == 0) return true;
  for (const auto* next = text.begin(); next != text.end();) {
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    if (code == utf::illegal || code == utf::incomplete) return false;
  }
  return true;
}

std::string shown_names(const std::vector<std::string>& names) {
  constexpr std::size_t kListed = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kListed); ++i)
    (text += i > 0 ? ", " : "") += shown_text(names[i], 100);
  return names.size() > kListed ? fmt::format("{} and {} more", text, names.size() - kListed)
                                : text;
}

std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<int> environment_integer(const char* variable, int least, int most) {
  const std::string text = environment(variable);
  if (text.empty()) return std::nullopt;
  const std::optional<int> value = parse<int>(text);
  if (!value || *value < least || *value > most) {
    fail(MVD_INVALID, "{} is '{}'; it must be a whole number from {} to {}", variable, text, least,
         most);
  }
  return value;
}

std::optional<unsigned> fixed_threads() {
  return environment_integer("MVD_THREADS", 1, kMaxThreads);
}

double default_timeout() {
  const std::string text = environment("MVD_TIMEOUT");
  if (text.empty()) return kDefaultTimeout;
  const std::optional<double> value = parse<double>(text);
  if (!value || std::isnan(*value) || *value <= 0) {
    fail(MVD_INVALID, "MVD_TIMEOUT is '{}'; it must be a positive number of seconds, or inf", text);
  }
  return *value;
}

std::optional<std::uint64_t> parse_size(const std::string& text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const double amount = parse<double>(text.substr(0, digits)).value_or(0);
  const std::string unit =
      boost::algorithm::to_lower_copy(boost::algorithm::trim_copy(text.substr(digits)));
  double scale = 1;
  for (const std::string prefix : {"", "k", "m", "g", "t", "p"}) {
    const bool named = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
    if (named && amount * scale >= 1 && amount * scale < 0x1p63) {
      return static_cast<std::uint64_t>(amount * scale);
    }
    scale *= 1024;
  }
  return std::nullopt;
}

std::string rounded_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits.at(unit));
}

std::string exact_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  return fmt::format("{} ({} bytes)", rounded_size(bytes), bytes);
}

std::string shown_text(std::string_view text, std::size_t most_bytes) {
  std::string shown = "'";
  for (const char byte : text.substr(0, most_bytes)) {
    const auto code = static_cast<unsigned char>(byte);
    shown += code >= 0x20 && code < 0x7f ? std::string(1, byte) : fmt::format("\\x{:02x}", code);
  }
  return shown + (text.size() > most_bytes ? "...'" : "'");
}

std::uint64_t random_number() {
  // It is called at load, where std::random_device could throw. Where the kernel has nothing to
  // give, the moment and the thread tell tokens apart.
  std::uint64_t bits = 0;
  if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) < 0) {
    bits = std::chrono::system_clock::now().time_since_epoch().count() +
           kGoldenRatio * static_cast<std::uint64_t>(syscall(SYS_gettid));
  }
  return bits;
}

std::string random_token() { return fmt::format("{:016x}", random_number()); }

bool is_random_token(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace mvd::core
