// LIBSVM: a line for each row, with its labels, perhaps a query id, and then index:value for each
// entry.
#include <fmt/compile.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>

#include "base/limits.h"
#include "io/formats/format.h"
#include "io/formats/lines.h"
#include "matrix/build.h"

namespace mvd::core {
namespace {

// What the format cannot say, and the files of version 0.1 keep in a comment that ends their first
// line: "# mvd f32 123 labelled", and then "zero-based" if it is.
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
  void parse(Cursor& cursor, std::uint64_t base, std::uint64_t most_cols) {
    labels.clear();
    label_ends.clear();
    query_ids.clear();
    first_unlabelled.reset();
    ends.clear();
    indices.clear();
    values.clear();
    for (; !cursor.done(); cursor.skip_line()) {
      const bool is_indented = cursor.at_space();
      if (cursor.at_line_end() || cursor.next() == '#') continue;
      parse_labels(cursor, is_indented);
      if ((cursor.next() | 0x20) == 'q') parse_query_id(cursor);
      while (!cursor.at_line_end() && cursor.next() != '#') {
        const std::uint64_t index = cursor.count("index:value", ':');
        if (index - base >= most_cols) [[unlikely]]
          reject_index(index, most_cols);
        indices.push_back(static_cast<std::uint32_t>(index - base));
        values.push_back(cursor.number<T>("a value"));
      }
      ends.push_back(indices.size());
    }
    for (const std::uint32_t index : indices) cols = std::max(cols, index + 1);
  }

  // Writers put a blank in the place of an empty list.
  void parse_labels(Cursor& cursor, bool is_indented) {
    const std::string_view word = Cursor(cursor).word();
    const auto* const stop =
        std::ranges::find_if(word, [](char c) { return c == ',' || c == ':' || c == '#'; });
    if (stop == word.end() || *stop == '#') [[likely]] {
      labels.push_back(cursor.number<double>("a label"));
    } else if (*stop == ',') {
      has_several = true;
      for (std::size_t at = 0, end = 0; at <= word.size(); at = end + 1) {
        end = std::min(word.find(',', at), word.size());
        const std::optional<double> label = parse_number<double>(word.substr(at, end - at));
        if (!label)
          throw BadLine("expected labels with commas between them, found {}", shown_text(word));
        labels.push_back(*label);
      }
      cursor.word();
    } else if (is_indented) {
      has_several = true;
    } else if (!first_unlabelled) {
      first_unlabelled = cursor.lines_passed();
    }
    label_ends.push_back(labels.size());
  }

  // A row with none is of query 0.
  void parse_query_id(Cursor& cursor) {
    const std::string_view word = cursor.word();
    const std::optional<std::int64_t> id = boost::istarts_with(word, "qid:", std::locale::classic())
                                               ? parse_number<std::int64_t>(word.substr(4))
                                               : std::nullopt;
    if (!id) throw BadLine("expected qid:NUMBER or index:value, found {}", shown_text(word));
    query_ids.resize(ends.size(), 0);
    query_ids.push_back(*id);
  }

  [[noreturn]] static void reject_index(std::uint64_t index, std::uint64_t most_cols) {
    if (index == 0)
      throw BadLine(
          "there is an index 0, but indices count from 1; if they count from 0, use --index-base "
          "0");
    if (most_cols < kMaxSparseSide)
      throw BadLine("index {} is past the {} columns of --cols", index, most_cols);
    throw BadLine("index {} is past the limit of {} columns", index, kMaxSparseSide);
  }

  Buffer<double> labels;
  Buffer<std::uint64_t> label_ends;
  Buffer<std::int64_t> query_ids;                 // up to the last row that has one
  std::optional<std::uint64_t> first_unlabelled;  // its line
  bool has_several = false;
  Buffer<std::uint64_t> ends;
  Buffer<std::uint32_t> indices;
  Buffer<T> values;
  std::uint32_t cols = 0;
};

class SvmLabels {
 public:
  template <class T>
  void add(const SvmPiece<T>& piece, std::uint64_t rows_before, std::uint64_t lines_before) {
    if (piece.first_unlabelled && first_unlabelled_ == 0)
      first_unlabelled_ = lines_before + *piece.first_unlabelled + 1;
    has_several_ = has_several_ || piece.has_several;
    if (has_several_ || first_unlabelled_ > 0) {
      while (data_.offsets.size() <= rows_before) data_.offsets.push_back(data_.offsets.size());
      for (const std::uint64_t end : piece.label_ends)
        data_.offsets.push_back(data_.values.size() + end);
    }
    data_.values.append(piece.labels);
    if (piece.query_ids.empty()) return;
    data_.query_ids.resize(rows_before, 0);
    data_.query_ids.append(piece.query_ids);
  }

  LabelData finish(const Lines& lines, std::uint64_t rows) && {
    if (first_unlabelled_ > 0 && !has_several_)
      lines.reject_line(first_unlabelled_, "expected a label before the first index:value");
    if (data_.values.empty()) data_.offsets = {};
    data_.grow(rows);
    return std::move(data_);
  }

 private:
  LabelData data_;
  std::uint64_t first_unlabelled_ = 0;
  bool has_several_ = false;
};

template <class T>
SparseData read_svm_rows(Lines& lines, const Reading& reading, mvd_type type, int base) {
  const FileOptions& options = reading.options;
  std::vector<SvmPiece<T>> pieces(options.threads);
  SparseData data = SparseData::empty({MVD_CSR, type, 0, 0});
  reading.expect_sparse(0);
  SvmLabels labels;
  std::uint64_t label_bytes = 0;
  std::uint64_t bytes_checked = 4 << 20;
  const std::uint64_t most_cols =
      options.cols > 0 ? SparseShape::checked(MVD_CSR, type, 0, options.cols).cols : kMaxSparseSide;
  const auto keep = [&](unsigned thread, Cursor& /*cursor*/) {
    const SvmPiece<T>& piece = pieces[thread];
    labels.add(piece, data.shape.rows, lines.passed());
    label_bytes += piece.labels.size() * sizeof(double);
    for (const std::uint64_t end : piece.ends) data.offsets.push_back(data.indices.size() + end);
    data.indices.append(piece.indices);
    data.values.append(std::as_bytes(std::span(piece.values)));
    lines.blaming([&] {
      data.shape = SparseShape::checked(MVD_CSR, type, data.offsets.size() - 1,
                                        std::max<std::uint64_t>(data.shape.cols, piece.cols));
      // No header says how large it is, so it is asked about as it grows.
      if (const std::uint64_t bytes = data.shape.bytes_with(data.indices.size()) + label_bytes;
          bytes > bytes_checked) {
        reading.expect_sparse(bytes);
        bytes_checked = bytes + bytes / 2;
      }
    });
  };
  lines.read_rest(
      options.threads,
      [&](unsigned thread, Cursor& cursor) { pieces[thread].parse(cursor, base, most_cols); },
      keep);
  data.labels = std::move(labels).finish(lines, data.shape.rows);
  normalise(data, options.threads);
  return data;
}

}  // namespace

void read_libsvm(Reading& reading) {
  Lines lines(reading.input());
  const SvmNote note = parse_svm_note(lines.preview());
  const int base = reading.options.index_base.value_or(note.is_zero_based ? 0 : 1);
  if (note.is_zero_based && base != 0)
    lines.reject("its comment says that indices count from 0, not from {}", base);
  const mvd_type type =
      SparseShape::checked(MVD_CSR, reading.options.type.value_or(note.type), 0, 0).type;
  SparseData data = visit_floating(
      type, [&]<class T>(T) { return read_svm_rows<T>(lines, reading, type, base); });
  if (data.shape.rows == 0 && !note.is_there) lines.reject("the file has no rows");
  const std::uint64_t cols = reading.options.cols > 0 ? reading.options.cols : note.cols;
  data.shape.cols = std::max(data.shape.cols, std::min(cols, kMaxSparseSide));
  if (!note.labelled && std::ranges::count(data.labels.values, 0) == std::ssize(data.labels.values))
    data.labels = {};
  if (!reading.options.index_base) reading.choices.push_back(fmt::format("index base {}", base));
  if (cols == 0) reading.choices.emplace_back("as many columns as its largest index needs");
  reading.sparse = std::move(data);
}

void write_libsvm(Output& output, const Sparse& matrix, const FileOptions& options) {
  // An empty file is taken for a fault.
  if (matrix.rows == 0)
    return output.write(
        fmt::format("# mvd {} {} unlabelled\n", type_name(matrix.type), matrix.cols));
  const Compressed rows(matrix, MVD_CSR);
  const std::uint64_t base = options.index_base.value_or(1);
  const Labels& labels = matrix.labels;
  // Readers take the largest index for the width, so an empty last column gets a zero.
  const std::uint32_t* const indices = rows->indices + rows->starts[0];
  const bool shows_width =
      matrix.cols == 0 || std::count(indices, indices + rows->entries, matrix.cols - 1) > 0;
  visit_floating(matrix.type, [&]<class T>(T) {
    const auto print = [&](std::uint64_t first, std::uint64_t end, Text& text) {
      const fmt::appender out(text);
      for (std::uint64_t row = first; row < end; ++row) {
        const Line<T> line = rows->line<T>(row);
        if (!labels.exist()) text.push_back('0');
        for (const double& label : labels.of(row)) {
          if (&label != labels.of(row).data()) text.push_back(',');
          fmt::format_to(out, FMT_COMPILE("{}"), label);
        }
        if (labels.query_ids != nullptr) {
          fmt::format_to(out, FMT_COMPILE(" qid:{}"), labels.query_ids[row]);
        } else if (labels.exist() && labels.of(row).empty() && line.count == 0 &&
                   (row > 0 || shows_width)) {
          fmt::format_to(out, FMT_COMPILE(" {}:0"), base);  // a blank line would be no row
        }
        for (std::uint64_t i = 0; i < line.count; ++i)
          fmt::format_to(out, FMT_COMPILE(" {}:{}"), line.index(i) + base, line.values[i]);
        if (row == 0 && !shows_width)
          fmt::format_to(out, FMT_COMPILE(" {}:0"), matrix.cols - 1 + base);
        text.push_back('\n');
      }
    };
    write_lines(
        output, matrix.rows, options, [&](std::uint64_t row) { return rows->starts[row] + row; },
        print);
  });
}

}  // namespace mvd::core
