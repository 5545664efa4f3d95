// CNTK's BMAT: the arrays of CSC or CSR between two markers, in binary or as text. The items are
// the same in both, so one routine reads and one writes, through a class for each encoding.
#include <fmt/compile.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>

#include "io/formats/lines.h"
#include "matrix/build.h"

namespace mvd::core {
namespace {

constexpr std::int32_t kCntkCsc = 6;
constexpr std::int32_t kCntkCsr = 7;
constexpr std::size_t kLongestBmatWord = 4096;

class BinaryItems {
 public:
  explicit BinaryItems(Input& input) : input_(input) {}

  // Of 16-bit units, of which only the ASCII ones matter.
  std::string word(const char* what) {
    std::string text;
    while (const auto unit = input_.read<std::uint16_t>(what)) {
      text += unit < 0x80 ? static_cast<char>(unit) : '?';
      if (text.size() > kLongestBmatWord) reject(fmt::format("{} does not end", what));
    }
    return text;
  }
  template <class T>
  void read(T* values, std::uint64_t count, const char* what) {
    input_.read(values, count * sizeof(T), what);
  }
  void expect_end() { input_.expect_end("EMAT"); }
  [[noreturn]] void reject(const std::string& cause) const { input_.reject("{}", cause); }

 private:
  Input& input_;
};

class TextItems {
 public:
  explicit TextItems(Input& input) : input_(input) {}

  std::string word(const char* what) {
    std::string text = next_word();
    if (text.empty()) reject(fmt::format("the file is truncated: it ends before {}", what));
    return text;
  }
  template <class T>
  void read(T* values, std::uint64_t count, const char* what) {
    try {
      for (T& value : std::span(values, count)) {
        const std::string text = word(what) + '\n';
        Cursor cursor(text);
        value = cursor.number<T>(what);
        if (!cursor.at_line_end()) throw BadLine("expected {}, found {}", what, shown_text(text));
      }
    } catch (const BadLine& bad) {
      reject(bad.what());
    }
  }
  void expect_end() {
    if (const std::string more = next_word(); !more.empty())
      reject(shown_text(more) + " follows EMAT");
  }
  [[noreturn]] void reject(const std::string& cause) const {
    fail(MVD_BAD_FILE, "{}, line {}: {}", input_.path(), line_, cause);
  }

 private:
  static bool is_space(int byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

  std::string next_word() {
    for (; is_space(byte_); byte_ = input_.get())
      line_ += byte_ == '\n' || (byte_ == '\r' && input_.peek() != '\n') ? 1 : 0;
    std::string text;
    for (; byte_ != Input::kEnd && !is_space(byte_); byte_ = input_.get()) {
      text += static_cast<char>(byte_);
      if (text.size() > kLongestBmatWord) reject(shown_text(text) + " is too long for an item");
    }
    return text;
  }

  Input& input_;
  int byte_ = ' ';
  std::uint64_t line_ = 1;
};

template <class T, class Items>
T read_item(Items& items, const char* what) {
  T value{};
  items.read(&value, 1, what);
  return value;
}

template <class Items>
void expect_marker(Items& items, const std::string& found, std::string_view wanted) {
  if (!boost::iequals(found, wanted, std::locale::classic()))
    items.reject(fmt::format("expected the marker {}, found {}", wanted, shown_text(found)));
}

template <class Items>
void read_bmat_arrays(Items& items, std::uint64_t entries, SparseData& data) {
  const SparseShape& shape = data.shape;
  data.resize_entries(entries);
  visit_floating(shape.type,
                 [&]<class T>(T) { items.read(data.values_as<T>(), entries, "the values"); });
  items.read(reinterpret_cast<std::int32_t*>(data.indices.data()), entries, "the indices");
  const Buffer<std::int32_t> offsets(shape.outer() + 1);
  items.read(offsets.data(), offsets.size(), "the offsets");
  const std::uint64_t end = std::min<std::uint64_t>(shape.inner(), 1U << 31);
  for (const std::uint32_t& index : data.indices) {
    if (index < end) continue;
    items.reject(fmt::format("entry {} has the index {}, which is outside the {} x {} matrix",
                             &index - data.indices.data(), static_cast<std::int32_t>(index),
                             shape.rows, shape.cols));
  }
  try {
    check_offsets(mvd_ids32(offsets.data(), offsets.size()), entries, "the offsets", "entries");
  } catch (const Error& error) {
    items.reject(error.what());
  }
  std::ranges::copy(offsets, data.offsets.begin());
}

template <class Items>
SparseData read_bmat_items(Items items, const Reading& reading) {
  const auto size = read_item<std::uint64_t>(items, "the element size");
  if (size != 4 && size != 8) items.reject(fmt::format("the element size is {}, not 4 or 8", size));
  items.word("the matrix's name");
  const auto format = read_item<std::int32_t>(items, "the format");
  if (format != kCntkCsc && format != kCntkCsr)
    items.reject(
        fmt::format("the format is {}, not CSC ({}) or CSR ({})", format, kCntkCsc, kCntkCsr));
  const auto entries = read_item<std::uint64_t>(items, "the number of entries");
  const auto cols = read_item<std::uint64_t>(items, "the number of columns");
  const auto rows = read_item<std::uint64_t>(items, "the number of rows");
  SparseShape shape = {format == kCntkCsr ? MVD_CSR : MVD_CSC, size == 4 ? MVD_F32 : MVD_F64, rows,
                       cols};
  const std::uint64_t left = reading.input().most_left();
  if (entries > 0 && (entries > left / 4 || shape.outer() > left / 2)) {
    items.reject(
        fmt::format("the header promises {} x {} with {} entries, more than the rest of the file "
                    "can hold; it may be truncated",
                    rows, cols, entries));
  }
  reading.input().blaming([&] {
    reading.expect_sparse(
        SparseShape::checked(shape.format, shape.type, rows, cols).bytes_with(entries));
  });
  SparseData data = SparseData::empty(shape);
  if (entries > 0) read_bmat_arrays(items, entries, data);
  expect_marker(items, items.word("the marker EMAT"), "EMAT");
  items.expect_end();
  normalise(data, reading.options.threads);
  if (reading.options.type.value_or(shape.type) == shape.type) return data;
  const SparseShape wanted = SparseShape::checked(shape.format, *reading.options.type, rows, cols);
  if (wanted.type == MVD_F32) {
    for (const double value : std::span(data.values_as<double>(), data.indices.size())) {
      if (std::isfinite(value) && std::isinf(static_cast<float>(value)))
        reading.input().reject("{} is outside the range of f32", value);
    }
  }
  return convert(data.view(), wanted);
}

// write(items) gets one word, or a span of numbers.
template <class Write>
void write_bmat_items(const Sparse& given, const FileOptions& options, const Write& write) {
  if (std::max({given.rows, given.cols, given.entries}) > INT32_MAX)
    fail(MVD_LIMIT, "BMAT holds at most {} rows, columns and entries", INT32_MAX);
  const Compressed matrix(given, given.by_rows() ? MVD_CSR : MVD_CSC);
  const auto write_one = [&](const auto value) { write(std::span(&value, 1)); };
  write(std::string_view("BMAT"));
  write_one(std::uint64_t{element_bytes(given.type)});
  write(std::string_view("nnmatrix"));
  write_one(given.by_rows() ? kCntkCsr : kCntkCsc);
  for (const std::uint64_t size : {given.entries, given.cols, given.rows}) write_one(size);
  if (given.entries > 0) {
    const std::uint64_t first = matrix->starts[0];
    visit_floating(given.type, [&]<class T>(T) {
      write(std::span(reinterpret_cast<const T*>(matrix->values) + first, given.entries));
    });
    write(std::span(matrix->indices + first, given.entries));
    const Buffer<std::uint32_t> offsets(matrix->lines + 1);
    for (std::uint64_t k = 0; k <= matrix->lines; ++k)
      offsets[k] = static_cast<std::uint32_t>(matrix->starts[k] - first);
    write(std::span<const std::uint32_t>(offsets));
  }
  write(std::string_view("EMAT"));
  options.report(1, 1);
}

}  // namespace

void read_bmat(Reading& reading) {
  Input& input = reading.input();
  input.read_as_text();
  // The binary marker has a zero after each letter.
  const bool is_binary = input.preview(2).find('\0') == 1;
  const auto read = [&](auto items) {
    expect_marker(items, items.word("the marker BMAT"), "BMAT");
    reading.sparse = read_bmat_items(items, reading);
  };
  is_binary ? read(BinaryItems(input)) : read(TextItems(input));
}

void write_bmat(Output& output, const Sparse& matrix, const FileOptions& options) {
  write_bmat_items(matrix, options, [&]<class Items>(Items items) {
    if constexpr (std::is_same_v<Items, std::string_view>) {
      const std::u16string units(items.begin(), items.end());
      output.write(units.c_str(), (units.size() + 1) * sizeof(char16_t));
    } else {
      output.write(items.data(), items.size_bytes());
    }
  });
}

void write_bmat_text(Output& output, const Sparse& matrix, const FileOptions& options) {
  const FileOptions quiet = {.threads = options.threads};
  write_bmat_items(matrix, options, [&]<class Items>(Items items) {
    if constexpr (std::is_same_v<Items, std::string_view>) {
      output.write(fmt::format(" {}", items));
    } else {
      using T = typename Items::value_type;
      write_lines(output, items.size(), quiet, std::identity(),
                  [&](std::uint64_t first, std::uint64_t end, Text& text) {
                    for (const T item : items.subspan(first, end - first)) {
                      if constexpr (std::is_integral_v<T>) {
                        fmt::format_to(fmt::appender(text), FMT_COMPILE(" {}"), item);
                      } else {
                        fmt::format_to(fmt::appender(text), " {:.{}g}", item,
                                       std::numeric_limits<T>::max_digits10);
                      }
                    }
                  });
    }
  });
}

}  // namespace mvd::core
