// Short numbers, eight characters at a time. Sparse files are little else, and reading them a digit
// at a time mispredicts the length of every other one, which doubles the time of a load.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <optional>

namespace mvd::core {

// Passes the digits among the next eight characters, which must exist, and returns their value.
[[gnu::always_inline]] inline std::uint64_t read_digits(const char*& at) {
  constexpr std::uint64_t kEach = 0x0101010101010101;
  std::uint64_t text = 0;
  std::memcpy(&text, at, sizeof text);
  std::uint64_t digits = text ^ '0' * kEach;
  const int bits = std::countr_zero(((digits + 0x76 * kEach) | digits) & 0x80 * kEach) & ~7;
  if (bits == 0) return 0;
  at += bits / 8;
  digits <<= 64 - bits;
  // Each step joins neighbours: into pairs, into fours, and into all eight.
  digits = (digits * (1 + (10 << 8)) >> 8) & 0x00ff00ff00ff00ff;
  digits = (digits * (1 + (100 << 16)) >> 16) & 0x0000ffff0000ffff;
  return digits * (1 + (10000ULL << 32)) >> 32;
}

inline constexpr std::size_t kShortDecimalReach = 32;

// Passes a decimal number and returns it, if its digits and its power of ten are both exact in T;
// one operation then rounds correctly (Clinger, 1990). It reads up to kShortDecimalReach
// characters.
template <class T>
[[gnu::always_inline]] inline std::optional<T> read_short_decimal(const char*& text) {
  constexpr int kMostPower = sizeof(T) == 4 ? 10 : 22;
  static constexpr auto kPowers = [] {
    std::array<T, kMostPower + 1> powers{1};
    for (int i = 1; i <= kMostPower; ++i) powers[i] = powers[i - 1] * 10;
    return powers;
  }();
  static constexpr std::array<std::uint32_t, 9> kShifts = {
      1, 10, 100, 1000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const bool is_negative = *text == '-';
  const char* at = text + (is_negative ? 1 : 0);
  if (!is_digit(*at)) return std::nullopt;
  std::uint64_t digits = at[1] == '.' ? *at++ - '0' : read_digits(at);
  std::int64_t power = 0;
  if (*at == '.') {
    const char* const fraction = ++at;
    const std::uint64_t rest = read_digits(at);
    digits = digits * kShifts[at - fraction] + rest;
    power = fraction - at;
  }
  if ((*at | 0x20) == 'e') {
    const bool is_down = at[1] == '-';
    at += is_down || at[1] == '+' ? 2 : 1;
    if (!is_digit(*at)) return std::nullopt;
    std::int64_t exponent = *at++ - '0';
    if (is_digit(*at)) exponent = exponent * 10 + (*at++ - '0');
    power += is_down ? -exponent : exponent;
  }
  if (is_digit(*at) || digits >> std::numeric_limits<T>::digits != 0 ||
      std::abs(power) > kMostPower)
    return std::nullopt;
  text = at;
  const auto size = static_cast<T>(static_cast<std::int64_t>(digits) * (is_negative ? -1 : 1));
  if (digits == 0) return is_negative ? -T{0} : T{0};
  return power < 0 ? size / kPowers[-power] : size * kPowers[power];
}

}  // namespace mvd::core
