// .npz: a zip archive of .npy files. SciPy keeps the arrays of a sparse matrix in one.
#include <algorithm>
#include <array>

#include "io/formats/elements.h"
#include "matrix/build.h"
#include "matrix/triplets.h"

namespace mvd::core {
namespace {

class NpzArrays {
 public:
  explicit NpzArrays(Reading& reading) : reading_(reading) {
    for (const std::string& member : reading.package->arrays())
      names_.push_back(member.substr(0, member.size() - kExtension.size()));
    if (names_.empty()) reading.input().reject("it is no .npz file, or it comes from a pipe");
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool has(const std::string& name) const {
    return std::ranges::count(names_, name) > 0;
  }

  // Calls read(its header), which must read all of it.
  template <class Read>
  void read(const std::string& name, const Read& read) const {
    if (!has(name)) {
      fail(MVD_INVALID, "{} has no array {}; it has {}", reading_.package->path(),
           shown_text(name, 100), shown_names(names_));
    }
    reading_.package->open(name + std::string(kExtension));
    read(read_npy_header(reading_.input()));
    reading_.input().expect_end("the array");
  }

  // A list, as the type that `type_for` chooses.
  [[nodiscard]] OwnedDense list(const std::string& name,
                                const std::function<mvd_type(Scalar)>& type_for) const {
    std::optional<OwnedDense> values;
    read(name, [&](const StoredArray& array) {
      Input& input = reading_.input();
      if (array.shape.size() != 1 || array.scalar.kind >= Scalar::kUtf8)
        input.reject("it is no list of numbers");
      input.blaming([&] {
        reading_.expect_sparse(array.checked_bytes(input));
        read_rows(input, array, *values.emplace(type_for(array.scalar), array.shape[0], 1));
      });
    });
    return std::move(*values);
  }
  [[nodiscard]] OwnedDense integers(const std::string& name) const {
    return list(name,
                [](Scalar scalar) { return scalar.natural_type() == MVD_I32 ? MVD_I32 : MVD_I64; });
  }

 private:
  static constexpr std::string_view kExtension = ".npy";

  Reading& reading_;
  std::vector<std::string> names_;
};

mvd_rows as_list(const Dense& integers) {
  return {integers.type == MVD_I32 ? MVD_ROWS_I32 : MVD_ROWS_I64, integers.rows, 0, integers.data};
}

std::string scipy_format(const NpzArrays& arrays, Reading& reading) {
  std::string format;
  arrays.read("format", [&](const StoredArray& array) {
    if (array.scalar.kind < Scalar::kUtf8 || array.scalar.bytes > 64 || !array.shape.empty())
      reading.input().reject("it names no format of SciPy's");
    format.resize(array.scalar.bytes);
    reading.input().read(format.data(), format.size(), array.name);
    std::erase(format, '\0');
  });
  return format;
}

SparseData from_coordinates(const NpzArrays& arrays, const SparseShape& shape, const Dense& values,
                            unsigned threads) {
  const OwnedDense rows = arrays.integers("row");
  const OwnedDense cols = arrays.integers("col");
  if (rows->rows != values.rows || cols->rows != values.rows)
    fail(MVD_INVALID, "it has {} values, but {} rows and {} columns for them", values.rows,
         rows->rows, cols->rows);
  return visit_floating(shape.type, [&]<class T>(T) {
    Triplets<T> triplets(shape, values.rows);
    for (std::uint64_t at = 0; at < values.rows; ++at) {
      const std::uint64_t row = id_at(as_list(*rows), at);
      const std::uint64_t col = id_at(as_list(*cols), at);
      if (row >= shape.rows || col >= shape.cols)
        fail(MVD_INVALID, "entry {} is outside the {} x {} matrix", at, shape.rows, shape.cols);
      triplets.add(std::array{Triplet<T>{static_cast<std::uint32_t>(row),
                                         static_cast<std::uint32_t>(col), values.at<T>(at, 0)}});
    }
    return std::move(triplets).finish(threads);
  });
}

SparseData read_scipy(const NpzArrays& arrays, Reading& reading) {
  const FileOptions& options = reading.options;
  const std::string format = scipy_format(arrays, reading);
  if (format != "csr" && format != "csc" && format != "coo")
    fail(MVD_INVALID, "its matrix has the format {}; save its tocsr()", shown_text(format));
  const OwnedDense sides = arrays.integers("shape");
  if (sides->rows != 2)
    fail(MVD_INVALID, "its array has {} dimensions, and a matrix two", sides->rows);
  bool has_large_integers = false;
  const OwnedDense values = arrays.list("data", [&](Scalar scalar) {
    has_large_integers = !options.type && scalar.natural_type() == MVD_I64;
    return SparseShape::checked(
               MVD_CSR, options.type.value_or(scalar.natural_type() == MVD_F32 ? MVD_F32 : MVD_F64),
               0, 0)
        .type;
  });
  for (std::uint64_t at = 0; has_large_integers && at < values->rows; ++at) {
    if (std::abs(values->at<double>(at, 0)) >= 0x1p53)
      fail(MVD_INVALID,
           "its integers reach 2^53, where f64 may round them; --type f64 allows that");
  }
  const SparseShape shape =
      SparseShape::checked(format == "csc" ? MVD_CSC : MVD_CSR, values->type,
                           id_at(as_list(*sides), 0), id_at(as_list(*sides), 1));
  reading.expect_sparse(shape.bytes_with(values->rows));
  if (format == "coo") return from_coordinates(arrays, shape, *values, options.threads);
  const OwnedDense indices = arrays.integers("indices");
  const OwnedDense offsets = arrays.integers("indptr");
  if (indices->rows != values->rows)
    fail(MVD_INVALID, "it has {} values, but {} indices", values->rows, indices->rows);
  mvd_sparse_spec spec{};
  spec.format = shape.format;
  spec.type = shape.type;
  spec.rows = shape.rows;
  spec.cols = shape.cols;
  spec.offsets = as_list(*offsets);
  spec.indices = as_list(*indices);
  spec.values = values->data;
  spec.value_count = values->rows;
  return build_sparse(spec, options.threads);
}

// One of two arrays, if it is named as keys are.
std::string usual_keys(const NpzArrays& arrays) {
  for (const char* name : {"keys", "ids", "words", "vocab", "tokens"}) {
    if (arrays.names().size() == 2 && arrays.has(name)) return name;
  }
  return "";
}

void read_one_array(const NpzArrays& arrays, Reading& reading) {
  const FileOptions& options = reading.options;
  std::string keys = options.has_key_file() ? "" : options.keys;
  if (options.keys.empty() && options.tensor.empty() && !(keys = usual_keys(arrays)).empty())
    reading.choices.push_back("keys in the array " + shown_text(keys));
  if (!keys.empty())
    arrays.read(keys,
                [&](const StoredArray& array) { read_keys(reading.input(), array, reading); });
  std::vector<std::string> others = arrays.names();
  std::erase(others, keys);
  if (options.tensor.empty() && others.size() != 1) {
    fail(MVD_INVALID, "{} has {} arrays of values; choose one with --tensor, or take --all: {}",
         reading.package->path(), others.size(), shown_names(others));
  }
  arrays.read(options.tensor.empty() ? others[0] : options.tensor,
              [&](const StoredArray& array) { read_table(reading, array); });
}

}  // namespace

void read_npz(Reading& reading) {
  const NpzArrays arrays(reading);
  if (reading.options.all_tensors) {
    for (const std::string& name : arrays.names())
      arrays.read(name,
                  [&](const StoredArray& array) { read_as_one_of_all(reading, array, name); });
  } else if (reading.options.tensor.empty() && arrays.has("format") && arrays.has("shape") &&
             arrays.has("data")) {
    try {
      reading.sparse = read_scipy(arrays, reading);
    } catch (const Error& error) {
      const std::string& path = reading.package->path();
      if (error.status() != MVD_INVALID) throw;
      fail(MVD_BAD_FILE, "{}{}",
           std::string_view(error.what()).starts_with(path) ? "" : path + ": ", error.what());
    }
  } else {
    read_one_array(arrays, reading);
  }
}

}  // namespace mvd::core
