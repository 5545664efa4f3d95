// How a CSV file is laid out, as far as its first lines and the user's options tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/format.h"

namespace mvd::core {

struct CsvLayout {
  // Throws where the file can be read in two ways. What it chooses, it adds to reading.choices.
  static CsvLayout of(Reading& reading);

  char delimiter = ',';
  char point = '.';
  std::size_t lines_before_rows = 0;  // that are not blank
  std::vector<std::string> names = {};
  std::optional<std::size_t> key_column = {};
  bool has_row_numbers = false;  // in the first column, and they are not the keys
  mvd_key_type key_type = MVD_KEY_STRING;
  std::uint64_t values = 0;  // in each row
};

}  // namespace mvd::core
