// Matrices as plain arrays of doubles, to check the library's against.
#pragma once

#include <random>

#include "support/sandbox.h"

namespace mvd::test {

using Doubles = std::vector<double>;
using Ints = std::vector<int>;

inline constexpr std::array kFormats = {SparseFormat::csr, SparseFormat::csc,
                                        SparseFormat::block_rows, SparseFormat::block_columns};

struct Plain {
  Plain(std::size_t height, std::size_t width, Doubles all = {})
      : rows(height), cols(width), values(std::move(all)) {
    values.resize(rows * cols);
  }
  // Small whole numbers, so that every order of adding gives the same sum.
  static Plain random(std::size_t height, std::size_t width, double density, std::mt19937& random);
  // Read from the matrix's own arrays.
  static Plain of(const Sparse& sparse);

  double& at(std::size_t row, std::size_t col) { return values[row * cols + col]; }
  [[nodiscard]] double at(std::size_t row, std::size_t col) const {
    return values[row * cols + col];
  }
  [[nodiscard]] Plain t() const;
  [[nodiscard]] Plain part(std::size_t top, std::size_t height, std::size_t left,
                           std::size_t width) const;
  [[nodiscard]] Sparse sparse(SparseFormat format, Type type = Type::f32) const;
  [[nodiscard]] Floats floats() const { return {values.begin(), values.end()}; }
  bool operator==(const Plain&) const = default;

  std::size_t rows;
  std::size_t cols;
  Doubles values;
};
std::ostream& operator<<(std::ostream& stream, const Plain& plain);

// alpha a b + beta c
Plain product(const Plain& a, const Plain& b, double alpha = 1, double beta = 0,
              const Plain* c = nullptr);

// The same matrix in any way that a Sparse can hold it: any format, transposed, cut from a larger
// one.
Sparse disguised(const Plain& plain, Type type, std::mt19937& random);

// The same for a dense one, by rows or by columns, with or without gaps that must stay untouched.
template <class T>
class Laid {
 public:
  Laid(const Plain& plain, std::mt19937& random)
      : Laid(plain, random() % 3 != 0, random() % 2 * 3) {}
  Laid(const Plain& plain, bool by_rows, std::size_t gap)
      : shape_(plain.rows, plain.cols),
        by_rows_(by_rows),
        stride_((by_rows ? plain.cols : plain.rows) + gap),
        buffer_((by_rows ? plain.rows : plain.cols) * stride_, kGap) {
    for (std::size_t i = 0; i < plain.values.size(); ++i)
      buffer_[place(i)] = static_cast<T>(plain.values[i]);
  }

  MutableMatrix matrix() {
    return by_rows_ ? row_major(buffer_, shape_.rows, shape_.cols, stride_)
                    : column_major(buffer_, shape_.rows, shape_.cols, stride_);
  }
  [[nodiscard]] Plain plain() const {
    Plain now = shape_;
    std::vector<T> rest = buffer_;
    for (std::size_t i = 0; i < now.values.size(); ++i)
      now.values[i] = std::exchange(rest[place(i)], kGap);
    EXPECT_EQ(std::ranges::count(rest, kGap), rest.size()) << "a gap was written";
    return now;
  }

 private:
  static constexpr T kGap = 1e30F;
  [[nodiscard]] std::size_t place(std::size_t i) const {
    return by_rows_ ? i / shape_.cols * stride_ + i % shape_.cols
                    : i % shape_.cols * stride_ + i / shape_.cols;
  }

  Plain shape_;
  bool by_rows_;
  std::size_t stride_;
  std::vector<T> buffer_;
};

// A file of the public data sets, in the folder that MVD_TEST_DATA names; empty if it is not there.
std::string data_file(const std::string& name);

}  // namespace mvd::test
