// The operands of products. A dense one, like a span, does not own its buffer.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/rows.hpp>
#include <mvd/table.hpp>

#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

namespace mvd {

/// Made by row_major() or column_major(), or from a Sparse or a Table.
class Matrix {
 public:
  Matrix(const Table& table) : matrix_(mvd_of_table(table.handle())), owner_(table.handle_) {}
  /// `owner` is kept alive for as long as any copy of this.
  explicit Matrix(const mvd_matrix& matrix, std::shared_ptr<const void> owner = nullptr)
      : matrix_(matrix), owner_(std::move(owner)) {}

  [[nodiscard]] Matrix t() const { return Matrix(mvd_transposed(matrix_), owner_); }

  [[nodiscard]] bool is_dense() const {
    return matrix_.form == MVD_MATRIX_ROW_MAJOR || matrix_.form == MVD_MATRIX_COLUMN_MAJOR;
  }

  /// The buffer of a dense matrix of that type.
  template <std::floating_point T>
  [[nodiscard]] std::span<const T> values() const {
    if (!is_dense() || Type{matrix_.type} != kTypeOf<T>)
      throw Error(MVD_INVALID, "the matrix is not dense, or not of that type");
    return {static_cast<const T*>(matrix_.data), matrix_.count};
  }

  [[nodiscard]] const mvd_matrix& handle() const { return matrix_; }

 private:
  mvd_matrix matrix_;
  std::shared_ptr<const void> owner_;
};

/// A dense matrix whose buffer may be written, and so can take a result.
class MutableMatrix : public Matrix {
 public:
  explicit MutableMatrix(const mvd_matrix& matrix) : Matrix(matrix) {}
  [[nodiscard]] MutableMatrix t() const { return MutableMatrix(mvd_transposed(handle())); }
};

/// A MutableMatrix if the buffer can be written and outlives the call, else a Matrix. `stride` is
/// the distance between rows, if they have gaps.
template <Buffer R>
auto row_major(R&& values, std::uint64_t rows, std::uint64_t cols, std::uint64_t stride = 0) {
  constexpr bool kWritable =
      BorrowedBuffer<R> && std::ranges::output_range<R, std::ranges::range_value_t<R>>;
  return std::conditional_t<kWritable, MutableMatrix, Matrix>(
      mvd_matrix{MVD_MATRIX_ROW_MAJOR, detail::type_of(values), rows, cols, stride,
                 std::ranges::size(values), std::ranges::data(values)});
}

template <Buffer R>
auto column_major(R&& values, std::uint64_t rows, std::uint64_t cols, std::uint64_t stride = 0) {
  return row_major(std::forward<R>(values), cols, rows, stride).t();
}

}  // namespace mvd
