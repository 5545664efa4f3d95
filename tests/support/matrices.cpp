#include "support/matrices.h"

namespace mvd::test {

Plain Plain::random(std::size_t height, std::size_t width, double density, std::mt19937& random) {
  Plain plain(height, width);
  const auto limit = static_cast<std::uint64_t>(density * 0x1p32);
  for (double& value : plain.values) {
    if (random() < limit) value = std::array{-3, -2, -1, 1, 2, 3}[random() % 6];
  }
  return plain;
}

Plain Plain::of(const Sparse& sparse) {
  const mvd_sparse_arrays arrays = sparse.arrays();
  const SparseFormat format = sparse.format();
  const bool by_rows = format == SparseFormat::csr || format == SparseFormat::block_rows;
  const auto value = [&, narrow = sparse.type() == Type::f32](std::uint64_t at) {
    return narrow ? static_cast<const float*>(arrays.values)[at]
                  : static_cast<const double*>(arrays.values)[at];
  };
  Plain lines = by_rows ? Plain(sparse.rows(), sparse.cols()) : Plain(sparse.cols(), sparse.rows());
  std::uint64_t entries = 0;
  for (std::uint64_t k = 0; k < arrays.lines; ++k) {
    if (format == SparseFormat::csr || format == SparseFormat::csc) {
      for (std::uint64_t at = arrays.starts[k]; at < arrays.ends[k]; ++at, ++entries) {
        if (at > arrays.starts[k] && arrays.indices[at - 1] >= arrays.indices[at])
          ADD_FAILURE() << "indices fall";
        lines.at(k, arrays.indices[at] - arrays.first_index) = value(at);
      }
    } else {
      if (k > 0 && arrays.indices[k - 1] >= arrays.indices[k]) ADD_FAILURE() << "ids fall";
      for (std::uint64_t i = 0; i < lines.cols; ++i, ++entries)
        lines.at(arrays.indices[k] - arrays.first_index, i) = value(k * arrays.stride + i);
    }
  }
  EXPECT_EQ(entries, sparse.entries());
  return by_rows ? lines : lines.t();
}

Plain Plain::t() const {
  Plain turned(cols, rows);
  for (std::size_t i = 0; i < values.size(); ++i) turned.at(i % cols, i / cols) = values[i];
  return turned;
}

Plain Plain::part(std::size_t top, std::size_t height, std::size_t left, std::size_t width) const {
  Plain some(height, width);
  for (std::size_t i = 0; i < some.values.size(); ++i)
    some.values[i] = at(top + i / width, left + i % width);
  return some;
}

Sparse Plain::sparse(SparseFormat format, Type type) const {
  return Sparse::copy_of(row_major(values, rows, cols), format, type);
}

std::ostream& operator<<(std::ostream& stream, const Plain& plain) {
  return stream << plain.rows << " x " << plain.cols << ": "
                << testing::PrintToString(plain.values);
}

Plain product(const Plain& a, const Plain& b, double alpha, double beta, const Plain* c) {
  Plain result(a.rows, b.cols);
  for (std::size_t i = 0; beta != 0 && i < result.values.size(); ++i)
    result.values[i] = beta * c->values[i];
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    const double factor = alpha * a.values[i];
    double* const to = result.values.data() + i / a.cols * b.cols;
    const double* const from = b.values.data() + i % a.cols * b.cols;
    for (std::size_t j = 0; factor != 0 && j < b.cols; ++j) to[j] += factor * from[j];
  }
  return result;
}

namespace {

Sparse stored_or_cut(const Plain& plain, Type type, std::mt19937& random) {
  const SparseFormat format = kFormats[random() % 6 % 4];
  if (random() % 2 == 0) return plain.sparse(format, type);
  const std::size_t top = random() % 3;
  const std::size_t left = random() % 3;
  Plain whole =
      Plain::random(top + plain.rows + random() % 2, left + plain.cols + random() % 2, 0.5, random);
  for (std::size_t i = 0; i < plain.values.size(); ++i)
    whole.at(top + i / plain.cols, left + i % plain.cols) = plain.values[i];
  return whole.sparse(format, type).row_slice(top, plain.rows).column_slice(left, plain.cols);
}

}  // namespace

Sparse disguised(const Plain& plain, Type type, std::mt19937& random) {
  return random() % 3 == 0 ? stored_or_cut(plain.t(), type, random).t()
                           : stored_or_cut(plain, type, random);
}

std::string data_file(const std::string& name) {
  const std::filesystem::path path = std::filesystem::path(MVD_TEST_DATA) / name;
  return std::filesystem::exists(path) ? path.string() : "";
}

}  // namespace mvd::test
