// Figures for the terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace mvd::core {

using TextLine = std::vector<std::string>;

// The lines with their cells in columns. The columns from `first_figure` on are flush right.
std::string in_columns(const std::vector<TextLine>& lines, std::size_t first_figure = SIZE_MAX);

// Three digits: "7", "0.25", "950", "12.3k", "4.56M".
std::string rounded_count(double count);

}  // namespace mvd::core
