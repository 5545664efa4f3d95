// CSV and TSV: a line for each row, perhaps with a column of keys and a first line of names.
#include <boost/algorithm/string/replace.hpp>

#include "io/formats/csv_layout.h"
#include "io/formats/fields.h"
#include "io/formats/text_rows.h"

namespace mvd::core {
namespace {

[[noreturn]] void reject_field(const CsvLayout& layout, std::size_t column, std::string_view text,
                               mvd_type type) {
  const bool is_named = column < layout.names.size() && !layout.names[column].empty();
  const std::string place =
      fmt::format("column {}{}", column + 1,
                  is_named ? fmt::format(" ({})", shown_text(layout.names[column])) : "");
  if (text.empty()) throw BadLine("{} is empty", place);
  throw BadLine("{} has {}, which is no {}{}", place, shown_text(text), type_name(type),
                layout.point == ',' ? " with a decimal comma" : "");
}

template <class T>
bool parse_csv_row(const CsvLayout& layout, mvd_type type, std::string_view line, std::string& key,
                   T* row) {
  Fields fields(line, layout.delimiter);
  std::size_t column = 0;
  std::uint64_t count = 0;
  for (; !fields.done(); ++column) {
    const std::string_view field = fields.next();
    if (column == 0 && layout.has_row_numbers) continue;
    if (column == layout.key_column) {
      key = field;
      continue;
    }
    for_each_item(field, [&](std::string_view item) {
      const std::optional<T> value = parse_number<T>(item, layout.point);
      if (!value) reject_field(layout, column, item, type);
      if (count++ < layout.values) row[count - 1] = *value;
    });
  }
  if (column == 0) return false;
  if (count != layout.values)
    throw BadLine("the row has {} values, and the first has {}", count, layout.values);
  if (layout.key_column >= column) throw BadLine("the row has no key");
  return true;
}

// The names are those by which CsvLayout knows the columns again.
void write_delimited(Output& output, const Scan& table, const FileOptions& options,
                     char delimiter) {
  const Spec& spec = table.spec();
  const bool is_keyed = spec.kind == MVD_KIND_KEYED;
  std::string names =
      is_keyed ? fmt::format("{}{}", spec.has_strings() ? "word" : "id", delimiter) : "";
  for (std::uint64_t col = 0; col < spec.cols; ++col)
    names += fmt::format("v{}{}", col, col + 1 < spec.cols ? delimiter : '\n');
  output.write(names);
  write_text_rows(output, table, options, delimiter, [&](const std::string& key, Text& text) {
    if (!is_keyed) return;
    if (key.find_first_of("\r\n") != std::string::npos)
      fail(MVD_INVALID, "the key {} has a line break; use safetensors", shown_text(key));
    const bool is_plain = !key.empty() && key.find_first_of("\",;|\t ") == std::string::npos;
    text.append(is_plain ? key : '"' + boost::replace_all_copy(key, "\"", "\"\"") + '"');
    text.push_back(delimiter);
  });
}

}  // namespace

void read_csv(Reading& reading) {
  Lines lines(reading.input());
  const CsvLayout layout = CsvLayout::of(reading);
  for (std::size_t passed = 0; passed < layout.lines_before_rows;) {
    const auto pass = [&](Cursor& cursor) {
      passed += Fields(cursor.rest_of_line(), layout.delimiter).done() ? 0 : 1;
    };
    if (!lines.read_one(pass)) break;
  }
  const TableShape shape{
      .type = reading.options.type.value_or(MVD_F32),
      .rows = 0,
      .cols = layout.values,
      .key_type = layout.key_column ? std::optional(layout.key_type) : std::nullopt};
  TextRows rows =
      lines.blaming([&] { return TextRows(reading, shape, TextRows::Repeated::kRefuse); });
  const mvd_type type = mvd_value_type(shape.type);
  visit_type(type, [&]<class T>(T) {
    rows.read_lines(lines, [&](Cursor& cursor, std::string& key, std::byte* row) {
      return parse_csv_row(layout, type, cursor.rest_of_line(), key, reinterpret_cast<T*>(row));
    });
  });
  reading.input().blaming([&] { rows.finish(); });
}

void write_csv(Output& output, const Scan& table, const FileOptions& options) {
  write_delimited(output, table, options, ',');
}

void write_tsv(Output& output, const Scan& table, const FileOptions& options) {
  write_delimited(output, table, options, '\t');
}

}  // namespace mvd::core
