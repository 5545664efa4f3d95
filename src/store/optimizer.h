// What an optimizer is. To add one, write a file like its neighbours and name it in rules.h.
//
// It is a class template over the element type, with
//   kAbout                       its name, parameters and state;
//   a constructor                from the Parameters of one call;
//   step(weight, gradient, ...)  the formula for one element, with a reference for each part of the
//                                state, which starts at zero. It is compiled into a vector loop;
//   begin_row(value, mean_square), if it has a row value: called before the row's elements.
#pragma once

#include <mvd/mvd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace mvd::core {

enum class Range : std::uint8_t { kFromZero, kPositive, kUpToOne, kBelowOne, kZeroOrOne, kAny };

struct Setting {
  const char* name = nullptr;
  double preset = 0;
  Range range = Range::kFromZero;
};

struct Optimizer {
  static constexpr std::size_t kMostSettings = 6;
  static constexpr std::size_t kMostParts = 2;

  const char* name;
  std::array<Setting, kMostSettings> settings;  // "lr" among them
  std::array<const char*, kMostParts> parts{};  // state with a value for each element
  const char* row_value = nullptr;              // state with one double for each row
  const char* squares = nullptr;                // the part that is never negative
  bool has_backups = false;                     // its first part; see dcasgd.h
  bool needs_mean_square = false;               // of the row's gradient; else begin_row gets 0
  bool applies_l1 = false;                      // in its own formula

  [[nodiscard]] constexpr std::size_t part_count() const {
    return static_cast<std::size_t>(std::ranges::find(parts, nullptr) - parts.begin());
  }
};

// Optimizers are numbered from 1.
inline constexpr std::uint32_t kNoOptimizer = 0;
const Optimizer& optimizer_at(std::uint32_t number);
std::uint32_t find_optimizer(std::string_view table, std::string_view name);

// An optimizer and a value for each of its settings, and for those that all optimizers have.
class Parameters {
 public:
  Parameters() = default;
  explicit Parameters(std::uint32_t optimizer);

  // Throws if a name is unknown or repeated, or a value is out of range for `type`.
  void assign(std::string_view table, mvd_type type, const mvd_parameter* given, std::size_t count);

  [[nodiscard]] double operator[](std::string_view name) const;
  [[nodiscard]] std::vector<mvd_parameter> list() const;
  [[nodiscard]] std::uint32_t optimizer() const { return optimizer_; }

 private:
  static constexpr std::size_t kMostValues = Optimizer::kMostSettings + 6;

  [[nodiscard]] const Setting& setting(std::size_t at) const;
  [[nodiscard]] std::size_t find(std::string_view name) const;

  std::uint32_t optimizer_ = kNoOptimizer;
  std::array<double, kMostValues> values_{};
};

}  // namespace mvd::core
