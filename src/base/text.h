// Text that users supply or read: names, environment variables, sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mvd::core {

// Throws unless `name` is short UTF-8 with no control character, and so safe to print.
// `what` says what it names.
void check_name(std::string_view what, std::string_view name);

bool is_utf8(std::string_view text);

// Any bytes, in quotes, short and safe to print.
std::string shown_text(std::string_view text, std::size_t most_bytes = 40);

// The first few of them, each shown so.
std::string shown_names(const std::vector<std::string>& names);

// Empty when the variable is not set.
std::string environment(const char* variable);

// Nothing when the variable is unset or empty; throws when it is not such a number.
std::optional<int> environment_integer(const char* variable, int least, int most);

// MVD_THREADS, if it is set.
std::optional<unsigned> fixed_threads();

// MVD_TIMEOUT, or kDefaultTimeout.
double default_timeout();

// "4096", "512M" or "1.5 GiB", in powers of 1,024. Nothing unless it is from a byte to 8 EiB.
std::optional<std::uint64_t> parse_size(const std::string& text);

// "1.5 MiB", and "1.5 MiB (1572864 bytes)".
std::string rounded_size(std::uint64_t bytes);
std::string exact_size(std::uint64_t bytes);

// For a name and not for a secret: 64 bits, or those as 16 hexadecimal digits.
std::uint64_t random_number();
std::string random_token();
bool is_random_token(std::string_view text);

}  // namespace mvd::core
