// Dense matrices in memory that somebody else owns.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>

#include "base/buffer.h"
#include "store/spec.h"

namespace mvd::core {

// One of the two steps is 1.
struct Dense {
  static Dense row_major(mvd_type type, const void* data, std::uint64_t rows, std::uint64_t cols) {
    return {type, rows, cols, cols, 1, static_cast<std::byte*>(const_cast<void*>(data))};
  }

  [[nodiscard]] Dense t() const { return {type, cols, rows, col_step, row_step, data}; }
  [[nodiscard]] Dense row_range(std::uint64_t first, std::uint64_t count) const {
    return {type, count, cols, row_step, col_step, data + first * row_step * element_bytes(type)};
  }
  [[nodiscard]] Dense col_range(std::uint64_t first, std::uint64_t count) const {
    return t().row_range(first, count).t();
  }

  [[nodiscard]] bool empty() const { return rows == 0 || cols == 0; }
  [[nodiscard]] bool has_whole_rows() const { return col_step == 1 || cols <= 1; }
  [[nodiscard]] bool is_packed() const {
    return has_whole_rows() && (row_step == cols || rows <= 1);
  }
  // From the first element to the last, gaps included.
  [[nodiscard]] std::uint64_t span_bytes() const {
    return empty() ? 0 : ((rows - 1) * row_step + (cols - 1) * col_step + 1) * element_bytes(type);
  }

  template <class T>
  [[nodiscard]] T& at(std::uint64_t row, std::uint64_t col) const {
    return reinterpret_cast<T*>(data)[row * row_step + col * col_step];
  }

  mvd_type type;
  std::uint64_t rows;
  std::uint64_t cols;
  std::uint64_t row_step;  // in elements
  std::uint64_t col_step;
  std::byte* data;
};

// A row-major matrix with memory of its own, and no particular values.
class OwnedDense {
 public:
  OwnedDense(mvd_type type, std::uint64_t rows, std::uint64_t cols);
  [[nodiscard]] const Dense& operator*() const { return view_; }
  const Dense* operator->() const { return &view_; }

 private:
  Buffer<std::byte> bytes_;
  Dense view_;
};

// The bytes of so many elements. Throws if they are past the limit of a table.
std::uint64_t checked_bytes(mvd_type type, std::uint64_t rows, std::uint64_t cols);

constexpr bool is_dense(const mvd_matrix& matrix) {
  return (matrix.form | 1) == MVD_MATRIX_COLUMN_MAJOR;
}

[[noreturn]] void reject_dense(const mvd_matrix& given, const char* what);

// `what` names the operand in errors. Inline, since a small product takes no longer than a few
// calls.
[[gnu::always_inline]] inline Dense checked_dense(const mvd_matrix& given, const char* what) {
  const bool by_rows = given.form == MVD_MATRIX_ROW_MAJOR;
  const std::uint64_t lines = by_rows ? given.rows : given.cols;
  const std::uint64_t length = by_rows ? given.cols : given.rows;
  const std::uint64_t step = given.stride != 0 ? given.stride : length;
  const __uint128_t needed = lines == 0 || length == 0 ? 0 : __uint128_t{lines - 1} * step + length;
  const auto address = reinterpret_cast<std::uintptr_t>(given.data);
  if (!is_dense(given) || !is_floating(given.type) || step < length ||
      given.count > SIZE_MAX / 16 ||
      (given.stride == 0 ? needed != given.count : needed > given.count) ||
      (needed > 0 && (address == 0 || (address & (element_bytes(given.type) - 1)) != 0))) {
    reject_dense(given, what);
  }
  return {given.type,         given.rows,
          given.cols,         by_rows ? step : 1,
          by_rows ? 1 : step, static_cast<std::byte*>(const_cast<void*>(given.data))};
}

// Both have one shape and one type, which here may be any.
void copy(const Dense& from, const Dense& to);

// c = beta c, and c = alpha a + beta c. With a factor of 0, that matrix is not read.
void scale(double beta, const Dense& c);
void scale_add(double alpha, const Dense& a, double beta, const Dense& c);

}  // namespace mvd::core
