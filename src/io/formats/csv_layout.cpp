#include "io/formats/csv_layout.h"

#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <array>
#include <functional>

#include "io/formats/fields.h"
#include "io/formats/lines.h"

namespace mvd::core {
namespace {

using CsvRow = std::vector<std::string>;

// The first of those that part most lines. One that is between quotes parts none.
char delimiter_of(const std::vector<std::string>& lines) {
  for (const char delimiter : {'\t', ';', ',', '|', ' '}) {
    const auto is_parted = [&](const std::string& line) {
      bool is_quoted = false;
      return std::ranges::any_of(line, [&](char c) {
        is_quoted = is_quoted != (c == '"' && delimiter != '\t');
        return c == delimiter && !is_quoted;
      });
    };
    if (2 * std::ranges::count_if(lines, is_parted) > std::ssize(lines)) return delimiter;
  }
  return ',';
}

// A line that is malformed is left for the reader, which knows its number.
std::vector<CsvRow> split_rows(std::span<const std::string> lines, char delimiter) {
  std::vector<CsvRow> rows;
  for (const std::string& line : lines) {
    CsvRow row;
    try {
      for (Fields fields(line, delimiter); !fields.done();) row.emplace_back(fields.next());
    } catch (const BadLine&) {
      row.emplace_back();
    }
    if (!row.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

std::string in_small_letters(const std::string& text) {
  return boost::to_lower_copy(text, std::locale::classic());
}

// pandas and R leave the name of their index empty.
bool names_keys(const std::string& name) {
  constexpr std::array kNames = {"", "id", "key", "index", "name", "word", "token"};
  return std::ranges::count(kNames, in_small_letters(name)) > 0 ||
         in_small_letters(name).ends_with("_id") || name.ends_with("Id") || name.ends_with("ID");
}

// Such as v0 and v1.
bool are_numbered_alike(const std::string& a, const std::string& b) {
  const auto stem = [](const std::string& name) { return name.find_last_not_of("0123456789") + 1; };
  return stem(a) < a.size() && a.substr(0, stem(a)) == b.substr(0, stem(b));
}

// As it would be printed, so that 007 stays a string.
bool is_plain_integer(const std::string& text) {
  if (const auto number = parse_number<std::int64_t>(text)) return std::to_string(*number) == text;
  const auto number = parse_number<std::uint64_t>(text);
  return number && std::to_string(*number) == text;
}

class CsvSample {
 public:
  CsvSample(const Input& input, std::vector<CsvRow> rows, char delimiter)
      : input_(input), all_(std::move(rows)), rows_(all_) {
    // Elsewhere than between semicolons, 1,234 may be a thousand and more.
    const auto has_decimal_comma = [&](const std::string& field) {
      const std::size_t comma = field.find(',');
      return comma != std::string::npos && parse_number<double>(field, ',') &&
             (delimiter == ';' || field.size() - comma != 4 || field.starts_with("0,"));
    };
    for (const CsvRow& row : all_) {
      if (std::any_of(row.begin() + (row.size() > 1 ? 1 : 0), row.end(), has_decimal_comma))
        point_ = ',';
    }
  }

  [[nodiscard]] char point() const { return point_; }
  [[nodiscard]] const CsvRow& first() const { return rows_.front(); }
  [[nodiscard]] bool is_empty() const { return rows_.empty(); }
  CsvRow take_header() { return std::exchange(rows_, rows_.subspan(1)).front(); }

  [[nodiscard]] bool has_header() const {
    const CsvRow& top = first();
    const std::span later = rows_.subspan(1);
    const std::size_t from = top.size() > 1 ? 1 : 0;
    if (std::none_of(top.begin() + static_cast<std::ptrdiff_t>(from), top.end(),
                     [&](const std::string& field) { return is_value(field); }) &&
        !(from == 1 && is_value(top[0])))
      return true;
    // pandas calls its columns 0, 1, 2.
    const auto text = std::ranges::find_if_not(top, std::bind_front(&CsvSample::is_value, this));
    if (text != top.end()) return has_numbers_for_names(text - top.begin());
    if (later.empty() || !counts_from(top, 0)) return false;
    if (count(later, 0, &CsvSample::is_fraction) > 0) return true;
    if (top.size() >= 3) ask_about_header();
    return false;
  }

  // Not counting the rows' own numbers, which pandas and R write first and with no name.
  [[nodiscard]] std::optional<std::size_t> key_column(const CsvRow& names) const {
    const std::size_t columns = first().size();
    if (columns < 2) return std::nullopt;
    const auto has_keys = [&](std::size_t column) {
      return 2 * count(rows_, column, &CsvSample::is_text_field) > rows_.size() ||
             (column < names.size() && names_keys(names[column]));
    };
    for (std::size_t column = 1; is_numbered(names) && column < columns; ++column) {
      if (has_keys(column)) return column;
    }
    const bool has_fractions = count(rows_, 0, &CsvSample::is_fraction) > 0;
    if (!has_fractions && count(rows_, 0, &CsvSample::is_value) < rows_.size()) return 0;
    bool are_others_fractions = true;
    for (std::size_t column = 0; column < columns; ++column) {
      if (has_keys(column)) return column;
      are_others_fractions &= column == 0 || count(rows_, column, &CsvSample::is_fraction) > 0;
    }
    if (has_fractions || (names.size() > 1 && are_numbered_alike(names[0], names[1])))
      return std::nullopt;
    if (are_others_fractions) return 0;
    input_.reject(
        "its first column of whole numbers may hold ids or values; say which with --keys 1 or "
        "--keys none");
  }

  [[nodiscard]] bool is_numbered(const CsvRow& names) const {
    return !names.empty() && names[0].empty() && has_integers_in(0);
  }

  [[nodiscard]] bool has_integers_in(std::size_t column) const {
    return std::ranges::all_of(rows_, [&](const CsvRow& row) {
      return column >= row.size() || is_plain_integer(row[column]);
    });
  }

 private:
  [[noreturn]] void ask_about_header() const {
    input_.reject(
        "its first line may number the columns, or be a row; say which with --header yes or "
        "--header no");
  }

  // Of a first line that has numbers, and text in that column.
  [[nodiscard]] bool has_numbers_for_names(std::size_t text) const {
    const std::span later = rows_.subspan(1);
    CsvRow numbers = first();
    numbers.erase(numbers.begin() + static_cast<std::ptrdiff_t>(text));
    const bool is_name = names_keys(first()[text]);
    const bool counts = counts_from(numbers, 0) || counts_from(numbers, 1);
    const bool has_numbers_below =
        !later.empty() && count(later, text, &CsvSample::is_value) == later.size();
    if ((is_name && counts) || ((is_name || counts) && has_numbers_below)) return true;
    const bool is_unlike_rows =
        std::ranges::none_of(numbers, std::bind_front(&CsvSample::is_fraction, this)) &&
        count(later, text == 0 ? 1 : 0, &CsvSample::is_fraction) > 0;
    if (counts_from(numbers, 0) && numbers.size() >= 3 && is_unlike_rows) return true;
    if ((is_name || counts_from(numbers, 0)) && is_unlike_rows) ask_about_header();
    return false;
  }

  [[nodiscard]] bool is_value(const std::string& field) const {
    bool are_numbers = true;
    for_each_item(field, [&](std::string_view item) {
      are_numbers &= parse_number<double>(item, point_).has_value();
    });
    return are_numbers;
  }
  [[nodiscard]] bool is_text_field(const std::string& field) const {
    return !field.empty() && !is_value(field);
  }
  [[nodiscard]] bool is_fraction(const std::string& field) const {
    return is_value(field) && field.find_first_not_of("+-0123456789") != std::string::npos;
  }
  [[nodiscard]] std::size_t count(std::span<const CsvRow> rows, std::size_t column,
                                  bool (CsvSample::*test)(const std::string&) const) const {
    return std::ranges::count_if(
        rows, [&](const CsvRow& row) { return column < row.size() && (this->*test)(row[column]); });
  }
  static bool counts_from(const CsvRow& row, std::size_t number) {
    return std::ranges::all_of(
        row, [&](const std::string& field) { return field == std::to_string(number++); });
  }

  const Input& input_;
  const std::vector<CsvRow> all_;
  std::span<const CsvRow> rows_;
  char point_ = '.';
};

// One for each column, or none if they cannot be matched. NumPy begins them with '#'.
CsvRow fitted(CsvRow names, std::size_t columns) {
  if (names.size() == columns + 1 && names[0] == "#") names.erase(names.begin());
  if (names.empty()) return names;
  if (names[0].starts_with("# ")) names[0].erase(0, 2);
  if (names.size() + 1 == columns) names.emplace(names.begin());
  return names.size() == columns ? names : CsvRow();
}

std::optional<std::size_t> column_named(const Input& input, const std::string& given,
                                        const CsvRow& names, std::size_t columns) {
  if (const auto found = std::ranges::find(names, given);
      found != names.end() && !parse_number<std::size_t>(given))
    return found - names.begin();
  if (given == "none") return std::nullopt;
  if (const std::size_t number = parse_number<std::size_t>(given).value_or(0); number - 1 < columns)
    return number - 1;
  fail(MVD_INVALID, "{} has no column {}; --keys takes a number from 1 to {}, or none{}",
       input.path(), shown_text(given), columns,
       names.empty() ? "" : ", or a name: " + shown_names(names));
}

}  // namespace

CsvLayout CsvLayout::of(Reading& reading) {
  Input& input = reading.input();
  const FileOptions& options = reading.options;
  const std::vector<std::string> lines = sample_lines(input);
  CsvLayout layout;
  // Excel's way to name the delimiter.
  const bool is_named = !lines.empty() && lines[0].size() > 4 && lines[0].starts_with("sep=") &&
                        lines[0].find_first_not_of(' ', 5) == std::string::npos;
  layout.delimiter = is_named ? lines[0][4] : delimiter_of(lines);
  layout.lines_before_rows = is_named ? 1 : 0;
  CsvSample sample(input,
                   split_rows(std::span(lines).subspan(layout.lines_before_rows), layout.delimiter),
                   layout.delimiter);
  layout.point = sample.point();
  if (!sample.is_empty() && (options.header ? *options.header : sample.has_header())) {
    layout.names = sample.take_header();
    ++layout.lines_before_rows;
  }
  if (sample.is_empty()) input.reject("it has no rows of numbers");

  const CsvRow& row = sample.first();
  layout.names = fitted(layout.names, row.size());
  layout.key_column = options.keys.empty()
                          ? sample.key_column(layout.names)
                          : column_named(input, options.keys, layout.names, row.size());
  layout.has_row_numbers = sample.is_numbered(layout.names) && layout.key_column != 0U;
  for (std::size_t column = layout.has_row_numbers ? 1 : 0; column < row.size(); ++column) {
    if (column != layout.key_column)
      for_each_item(row[column], [&](std::string_view) { ++layout.values; });
  }
  if (layout.values == 0) input.reject("its first row has no values");
  if (options.key_type && !layout.key_column)
    fail(MVD_INVALID, "{} has no column of keys for --key-type; name one with --keys",
         input.path());

  if (!options.header)
    reading.choices.emplace_back(layout.lines_before_rows > (is_named ? 1U : 0U)
                                     ? "names in the first line"
                                     : "no line of names");
  if (layout.has_row_numbers) reading.choices.emplace_back("row numbers in column 1, left out");
  if (layout.point == ',') reading.choices.emplace_back("decimal commas");
  if (options.keys.empty())
    reading.choices.push_back(layout.key_column
                                  ? fmt::format("keys in column {}", *layout.key_column + 1)
                                  : "no column of keys");
  if (!layout.key_column) return layout;
  const std::string name = *layout.key_column < layout.names.size()
                               ? in_small_letters(layout.names[*layout.key_column])
                               : "";
  const bool has_integers =
      name != "word" && name != "token" && sample.has_integers_in(*layout.key_column);
  layout.key_type = options.key_type.value_or(has_integers ? MVD_KEY_INTEGER : MVD_KEY_STRING);
  return layout;
}

}  // namespace mvd::core
