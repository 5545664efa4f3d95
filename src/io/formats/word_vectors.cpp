// word2vec, fastText's .vec and GloVe: for each word, the word, a space and its values. All but
// GloVe begin with a line that counts the words and the values.
#include <algorithm>

#include "io/formats/elements.h"
#include "io/formats/text_rows.h"

namespace mvd::core {
namespace {

struct VectorCounts {
  std::uint64_t words;
  std::uint64_t cols;
};

std::optional<VectorCounts> counts_in(std::string_view line) {
  const std::vector<std::string_view> words = words_of(line);
  if (words.size() != 2) return std::nullopt;
  const auto count = parse_number<std::uint64_t>(words[0]);
  const auto cols = parse_number<std::uint64_t>(words[1]);
  return count && cols ? std::optional(VectorCounts{*count, *cols}) : std::nullopt;
}

bool is_any_number(std::string_view word) { return parse_number<double>(word).has_value(); }

// The first word is never one of them.
std::uint64_t values_in(std::string_view line) {
  const std::vector<std::string_view> words = words_of(line);
  if (words.empty()) return 0;
  return std::find_if_not(words.rbegin(), words.rend() - 1, is_any_number) - words.rbegin();
}

// After the line of counts. A line of text is no accident; but text may have mistakes too.
bool has_binary_values(Input& input, std::uint64_t cols) {
  const std::vector<std::string> lines = sample_lines(input);
  if (lines.empty() || (values_in(lines[0]) == cols && is_text(lines[0]) && cols > 1)) return false;
  std::string_view start = input.preview(4096);
  if (!is_text(start.substr(0, 4096))) return true;
  start.remove_prefix(std::min(start.find(' '), start.size()));
  return values_in(lines[0]) != cols &&
         std::ranges::any_of(start.substr(0, 1 + cols * sizeof(float)),
                             [](char c) { return (c & 0x80) != 0; });
}

template <class T>
[[gnu::always_inline]] inline void parse_values(Cursor& given, std::uint64_t cols, T* row) {
  Cursor cursor = given;  // in registers
  for (std::uint64_t col = 0; col < cols; ++col) {
    if (cursor.at_line_end()) [[unlikely]]
      throw BadLine("the line has {} values, and should have {}", col, cols);
    row[col] = cursor.number<T>("a value");
  }
  if (!cursor.at_line_end()) [[unlikely]]
    throw BadLine("the line goes on after {} values, with {}", cols, shown_text(cursor.word()));
  given = cursor;
}

// A word may be empty, or have spaces as some of GloVe's do, if what it ends in is no number.
// Returns how many pieces it has.
std::optional<std::size_t> pieces_of_odd_word(std::string_view line, std::uint64_t cols) {
  const std::vector<std::string_view> words = words_of(line);
  if (words.size() == cols && line.starts_with(' ') && is_any_number(words[0])) return 0;
  if (words.size() <= cols + 1 || values_in(line) != cols) return std::nullopt;
  return words.size() - cols;
}

template <class T>
bool parse_vector(Cursor& cursor, std::uint64_t cols, std::string& key, T* row) {
  const Cursor start = cursor;
  if (cursor.at_line_end()) return false;
  key = cursor.word();
  try {
    parse_values(cursor, cols, row);
  } catch (const BadLine&) {
    const std::optional<std::size_t> pieces =
        pieces_of_odd_word(Cursor(start).rest_of_line(), cols);
    if (!pieces) throw;
    cursor = start;
    const char* const first = Cursor(start).word().data();
    key.clear();
    for (std::size_t i = 0; i < *pieces; ++i) key.assign(first, cursor.word().end());
    parse_values(cursor, cols, row);
  }
  return true;
}

// word2vec ends each vector with a newline, and others with nothing.
bool read_binary_word(Input& input, std::string& word) {
  while (input.peek() == '\n') input.get();
  if (input.peek() == Input::kEnd) return false;
  word.clear();
  for (int byte = 0; (byte = input.get()) != ' '; word += static_cast<char>(byte)) {
    if (byte == Input::kEnd) throw BadLine("the file is truncated: it ends inside the word");
    if (word.size() > kMaxKeyBytes)
      throw BadLine("the word is past the limit of {} bytes", kMaxKeyBytes);
  }
  return true;
}

void read_binary_vectors(Input& input, const TableShape& shape, TextRows& rows) {
  constexpr std::size_t kBinaryPieceBytes = 256 << 10;
  const StoredArray values{"a vector", {Scalar::kFloat, sizeof(float)}, {shape.cols}};
  const mvd_type type = mvd_value_type(shape.type);
  TextRows::Piece piece;
  std::string word;
  std::uint64_t count = 0;
  try {
    for (; read_binary_word(input, word); ++count) {
      read_rows(input, values, Dense::row_major(type, rows.next_row(piece), 1, shape.cols));
      rows.take_row(piece, word, 0);
      if (piece.lines.size() * shape.cols * sizeof(float) + piece.keys.size() >= kBinaryPieceBytes)
        rows.keep(piece);
    }
  } catch (const BadLine& bad) {
    input.reject("vector {}, before byte {}: {}", count + 1, input.position(), bad.what());
  }
  rows.keep(piece);
}

std::optional<VectorCounts> read_counts(Lines& lines, const std::string& first_line,
                                        const std::string& format) {
  const std::optional<VectorCounts> counts =
      format != "glove" ? counts_in(first_line) : std::nullopt;
  if (!counts && format == "word2vec-binary")
    lines.reject("expected the numbers of words and of values, found {}", shown_text(first_line));
  for (bool is_blank = counts.has_value(); is_blank;)
    lines.read_one([&](Cursor& cursor) { is_blank = cursor.at_line_end(); });
  return counts;
}

// As the text would be read back.
void check_word(const std::string& word, bool may_have_spaces) {
  const std::vector<std::string_view> pieces = words_of(word);
  if (!pieces.empty() && word.find_first_of("\r\n\t") == std::string::npos &&
      !word.starts_with(' ') && !word.ends_with(' ') &&
      (pieces.size() == 1 || (may_have_spaces && !is_any_number(pieces.back()))))
    return;
  fail(MVD_INVALID,
       "the key {} is empty or has white space, which this format cannot hold; use csv or "
       "safetensors",
       shown_text(word));
}

void write_counts(Output& output, const Scan& table) {
  output.write(fmt::format("{} {}\n", table.rows(), table.spec().cols));
}

void write_vector_lines(Output& output, const Scan& table, const FileOptions& options,
                        bool may_have_spaces) {
  write_text_rows(output, table, options, ' ', [&](const std::string& word, Text& text) {
    check_word(word, may_have_spaces);
    text.append(word);
    text.push_back(' ');
  });
}

}  // namespace

// Lines of nothing but numbers have no words, unless they are counted as word2vec does.
bool looks_like_word_vectors(Input& input) {
  const std::vector<std::string> lines = sample_lines(input);
  if (lines.empty()) return false;
  if (counts_in(lines[0])) return true;
  const std::vector<std::string_view> words = words_of(lines[0]);
  const std::uint64_t values = values_in(lines[0]);
  // The last of "tea, 1, 2" is a number too.
  if (values == 0 || lines[0][words.back().data() - lines[0].data() - 1] != ' ' ||
      (values == 1 && words[words.size() - 2].find_first_of(",;", 1) != std::string::npos))
    return false;
  return std::ranges::any_of(
      lines, [](const std::string& line) { return !is_any_number(words_of(line)[0]); });
}

void read_word_vectors(Reading& reading) {
  Input& input = reading.input();
  Lines lines(input);
  const std::vector<std::string> sample = sample_lines(input);
  if (sample.empty()) lines.reject("the file is empty");
  const std::optional<VectorCounts> counts = read_counts(lines, sample[0], reading.format);
  const TableShape shape{.type = reading.options.type.value_or(MVD_F32),
                         .rows = counts ? counts->words : 0,
                         .cols = counts ? counts->cols : values_in(sample[0]),
                         .key_type = reading.options.key_type.value_or(MVD_KEY_STRING)};
  if (shape.cols == 0)
    lines.reject("expected a word and its values, found {}", shown_text(sample[0]));
  if (shape.rows > input.most_left() / 2 / shape.cols) {
    lines.reject(
        "the header promises {} vectors of {} values, more than the rest of the file can hold; it "
        "may be truncated",
        shape.rows, shape.cols);
  }
  TextRows rows =
      lines.blaming([&] { return TextRows(reading, shape, TextRows::Repeated::kKeepFirst); });
  const bool is_binary =
      counts && (reading.format == "word2vec-binary" || has_binary_values(input, shape.cols));
  reading.format = is_binary ? "word2vec-binary" : counts ? "word2vec" : "glove";
  if (is_binary) {
    input.blaming([&] { read_binary_vectors(input, shape, rows); });
  } else {
    visit_type(mvd_value_type(shape.type), [&]<class T>(T) {
      rows.read_lines(lines, [cols = shape.cols](Cursor& cursor, std::string& key, std::byte* row) {
        return parse_vector(cursor, cols, key, reinterpret_cast<T*>(row));
      });
    });
  }
  if (counts && rows.count() != counts->words) {
    input.reject("its first line promises {} vectors, but it has {}{}", counts->words, rows.count(),
                 rows.count() < counts->words ? "; it may be truncated" : "");
  }
  input.blaming([&] { rows.finish(); });
}

void write_glove(Output& output, const Scan& table, const FileOptions& options) {
  write_vector_lines(output, table, options, true);
}

void write_word2vec(Output& output, const Scan& table, const FileOptions& options) {
  write_counts(output, table);
  write_vector_lines(output, table, options, false);
}

void write_word2vec_binary(Output& output, const Scan& table, const FileOptions& options) {
  if (table.spec().type != MVD_F32) {
    fail(MVD_INVALID,
         "word2vec's binary form holds f32, and the table {}; convert it, or use the text form",
         type_name(table.spec().type));
  }
  write_counts(output, table);
  table.for_each_block([&](std::uint64_t first, const Dense& rows) {
    for (std::uint64_t row = 0; row < rows.rows; ++row) {
      const std::string word = key_text(table, first + row);
      check_word(word, false);
      output.write(word + ' ');
      output.write(rows.row_range(row, 1).data, rows.cols * sizeof(float));
      output.write("\n");
    }
    options.report(first + rows.rows, table.rows());
  });
}

}  // namespace mvd::core
