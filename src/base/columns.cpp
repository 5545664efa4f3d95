#include "base/columns.h"

#include <fmt/format.h>

#include <algorithm>

namespace mvd::core {

std::string in_columns(const std::vector<TextLine>& lines, std::size_t first_figure) {
  std::vector<std::size_t> widths;
  for (const TextLine& line : lines) {
    widths.resize(std::max(widths.size(), line.size()));
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const TextLine& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      text += i < first_figure ? fmt::format("{:<{}}  ", line[i], widths[i])
                               : fmt::format("{:>{}}  ", line[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string rounded_count(double count) {
  for (const char* unit : {"", "k", "M", "G"}) {
    if (count < 999.5) return fmt::format("{:.3g}{}", count, unit);
    count /= 1000;
  }
  return fmt::format("{:.0f}T", count);
}

}  // namespace mvd::core
