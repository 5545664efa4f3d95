// LIBSVM: a line for each row, with its label and then index:value for each entry.
#include <fmt/compile.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>

#include "base/limits.h"
#include "io/formats/format.h"
#include "io/formats/lines.h"
#include "matrix/build.h"

namespace mvd::core {
namespace {

// What the format cannot say, and our own files keep in a comment that ends their first line, where
// other readers pass it: "# mvd f32 123 labelled", and then "zero-based" if it is.
struct SvmNote {
  mvd_type type = MVD_F64;
  std::uint64_t cols = 0;
  bool labelled = true;
  bool is_there = false;
  bool is_zero_based = false;
};

SvmNote parse_svm_note(std::string_view text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const std::size_t start = line.find("# mvd f");
  if (start == std::string_view::npos) {
    // As scikit-learn begins a file.
    return {.is_zero_based = text.substr(0, 200).find("# Column indices are zero-based") !=
                             std::string_view::npos};
  }
  Cursor cursor(text.substr(start + 5));
  const std::string_view type = cursor.word();
  const std::string_view digits = cursor.word();
  SvmNote note{type == "f32" ? MVD_F32 : MVD_F64, 0, cursor.word() != "unlabelled", true};
  note.is_zero_based = cursor.word() == "zero-based";
  std::from_chars(digits.begin(), digits.end(), note.cols);
  return note;
}

// Some rows, with offsets from the start of the first.
template <class T>
struct alignas(64) SvmPiece {
  void parse(Cursor& cursor, std::uint64_t base) {
    labels.clear();
    ends.clear();
    indices.clear();
    values.clear();
    for (; !cursor.done(); cursor.skip_line()) {
      if (cursor.at_line_end() || cursor.next() == '#') continue;
      labels.push_back(cursor.number<double>("a label"));
      if ((cursor.next() | 0x20) == 'q') skip_query_id(cursor);
      while (!cursor.at_line_end() && cursor.next() != '#') {
        const std::uint64_t index = cursor.count("index:value", ':');
        if (index - base >= kMaxSparseSide) [[unlikely]]
          reject_index(index);
        indices.push_back(static_cast<std::uint32_t>(index - base));
        values.push_back(cursor.number<T>("a value"));
      }
      ends.push_back(indices.size());
    }
    for (const std::uint32_t index : indices) cols = std::max(cols, index + 1);
  }

  static void skip_query_id(Cursor& cursor) {
    const std::string_view word = cursor.word();
    if (!boost::istarts_with(word, "qid:", std::locale::classic()) ||
        word.find_first_of(",:", 4) != std::string_view::npos)
      throw BadLine("expected index:value, found {}", shown_text(word));
  }

  [[noreturn]] static void reject_index(std::uint64_t index) {
    if (index == 0)
      throw BadLine(
          "there is an index 0, but indices count from 1; if they count from 0, use --index-base "
          "0");
    throw BadLine("index {} is past the limit of {} columns", index, kMaxSparseSide);
  }

  Buffer<double> labels;
  Buffer<std::uint64_t> ends;
  Buffer<std::uint32_t> indices;
  Buffer<T> values;
  std::uint32_t cols = 0;
};

template <class T>
SparseData read_svm_rows(Lines& lines, const Reading& reading, mvd_type type, int base) {
  const FileOptions& options = reading.options;
  std::vector<SvmPiece<T>> pieces(options.threads);
  SparseData data = SparseData::empty({MVD_CSR, type, 0, 0});
  reading.expect_sparse(0);
  std::uint64_t bytes_checked = 4 << 20;
  const auto keep = [&](unsigned thread, Cursor& /*cursor*/) {
    const SvmPiece<T>& piece = pieces[thread];
    for (const std::uint64_t end : piece.ends) data.offsets.push_back(data.indices.size() + end);
    data.labels.append(piece.labels);
    data.indices.append(piece.indices);
    data.values.append(std::as_bytes(std::span(piece.values)));
    lines.blaming([&] {
      data.shape = SparseShape::checked(MVD_CSR, type, data.labels.size(),
                                        std::max<std::uint64_t>(data.shape.cols, piece.cols));
      // No header says how large it is, so it is asked about as it grows.
      if (const std::uint64_t bytes = data.shape.bytes_with(data.indices.size());
          bytes > bytes_checked) {
        reading.expect_sparse(bytes);
        bytes_checked = bytes + bytes / 2;
      }
    });
  };
  lines.read_rest(
      options.threads, [&](unsigned thread, Cursor& cursor) { pieces[thread].parse(cursor, base); },
      keep);
  normalise(data, options.threads);
  return data;
}

}  // namespace

void read_libsvm(Reading& reading) {
  Lines lines(reading.input);
  const SvmNote note = parse_svm_note(lines.preview());
  const int base = reading.options.index_base.value_or(note.is_zero_based ? 0 : 1);
  if (note.is_zero_based && base != 0)
    lines.reject("its comment says that indices count from 0, not from {}", base);
  const mvd_type type =
      SparseShape::checked(MVD_CSR, reading.options.type.value_or(note.type), 0, 0).type;
  SparseData data = visit_floating(
      type, [&]<class T>(T) { return read_svm_rows<T>(lines, reading, type, base); });
  if (data.shape.rows == 0 && !note.is_there) lines.reject("the file has no rows");
  data.shape.cols = std::max(data.shape.cols, std::min(note.cols, kMaxSparseSide));
  if (!note.labelled && std::ranges::count(data.labels, 0) == std::ssize(data.labels))
    data.labels = {};
  reading.sparse = std::move(data);
}

void write_libsvm(Output& output, const Sparse& matrix, const FileOptions& options) {
  const Compressed rows(matrix, MVD_CSR);
  const std::uint32_t* const indices = rows->indices + rows->starts[0];
  const bool shows_width = std::count(indices, indices + rows->entries, matrix.cols - 1) > 0;
  const std::uint64_t base = options.index_base.value_or(1);
  const bool needs_note =
      base == 0 || matrix.type != MVD_F64 || !shows_width || matrix.labels == nullptr;
  const std::string note = fmt::format(" # mvd {} {} {}{}", type_name(matrix.type), matrix.cols,
                                       matrix.labels != nullptr ? "labelled" : "unlabelled",
                                       base == 0 ? " zero-based" : "");
  if (matrix.rows == 0) output.write(note.substr(1) + "\n");
  visit_floating(matrix.type, [&]<class T>(T) {
    const auto print = [&](std::uint64_t first, std::uint64_t end, Text& text) {
      const fmt::appender out(text);
      for (std::uint64_t row = first; row < end; ++row) {
        fmt::format_to(out, FMT_COMPILE("{}"), matrix.labels != nullptr ? matrix.labels[row] : 0);
        const Line<T> line = rows->line<T>(row);
        for (std::uint64_t i = 0; i < line.count; ++i)
          fmt::format_to(out, FMT_COMPILE(" {}:{}"), line.index(i) + base, line.values[i]);
        if (row == 0 && needs_note) text.append(note);
        text.push_back('\n');
      }
    };
    write_lines(
        output, matrix.rows, options, [&](std::uint64_t row) { return rows->starts[row] + row; },
        print);
  });
}

}  // namespace mvd::core
