#include "matrix/dense.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mvd::core {
namespace {

// Calls apply(element of a, element of c), in an order that suits the cache.
template <class T, class Apply>
void for_each_pair(const Dense& given_a, const Dense& given_c, const Apply& apply) {
  if (given_c.empty()) return;
  const bool turned = given_c.cols == 1 || (given_c.col_step != 1 && given_c.rows > 1);
  Dense a = turned ? given_a.t() : given_a;
  Dense c = turned ? given_c.t() : given_c;
  if (a.is_packed() && c.is_packed()) {
    a = Dense::row_major(a.type, a.data, 1, a.rows * a.cols);
    c = Dense::row_major(c.type, c.data, 1, a.cols);
  }
  if (a.col_step == 1 && c.col_step == 1) {
    for (std::uint64_t row = 0; row < c.rows; ++row) {
      const T* const from = &a.at<T>(row, 0);
      T* const to = &c.at<T>(row, 0);
      for (std::uint64_t col = 0; col < c.cols; ++col) apply(from[col], to[col]);
    }
    return;
  }
  constexpr std::uint64_t kTile = 16;
  for (std::uint64_t top = 0; top < c.rows; top += kTile) {
    for (std::uint64_t left = 0; left < c.cols; left += kTile) {
      for (std::uint64_t row = top; row < std::min(c.rows, top + kTile); ++row) {
        for (std::uint64_t col = left; col < std::min(c.cols, left + kTile); ++col)
          apply(a.at<T>(row, col), c.at<T>(row, col));
      }
    }
  }
}

}  // namespace

OwnedDense::OwnedDense(mvd_type type, std::uint64_t rows, std::uint64_t cols)
    : bytes_(checked_bytes(type, rows, cols)),
      view_(Dense::row_major(type, bytes_.data(), rows, cols)) {}

std::uint64_t checked_bytes(mvd_type type, std::uint64_t rows, std::uint64_t cols) {
  if (cols > 0 && rows > kMaxTableBytes / element_bytes(type) / cols) {
    fail(MVD_LIMIT, "{} x {} elements of {} are past the limit of {}", rows, cols, type_name(type),
         rounded_size(kMaxTableBytes));
  }
  return rows * cols * element_bytes(type);
}

void reject_dense(const mvd_matrix& given, const char* what) {
  if (!is_dense(given)) fail(MVD_INVALID, "{} must be a dense matrix", what);
  if (!is_floating(given.type))
    fail(MVD_INVALID, "{} must hold f32 or f64, not {}", what, type_name(given.type));
  const bool by_rows = given.form == MVD_MATRIX_ROW_MAJOR;
  const std::uint64_t length = by_rows ? given.cols : given.rows;
  if (given.stride != 0 && given.stride < length) {
    fail(MVD_INVALID, "{} has a stride of {}, but its {} are {} long", what, given.stride,
         by_rows ? "rows" : "columns", length);
  }
  if (given.count > 0 &&
      (given.data == nullptr ||
       reinterpret_cast<std::uintptr_t>(given.data) % element_bytes(given.type) != 0)) {
    fail(MVD_INVALID, "the pointer to {} is null or misaligned", what);
  }
  fail(MVD_INVALID, "{} is {} x {}{}, but its buffer has {} elements", what, given.rows, given.cols,
       given.stride != 0 ? fmt::format(" with a stride of {}", given.stride) : "", given.count);
}

void copy(const Dense& from, const Dense& to) {
  visit_type(to.type, [&]<class T>(T) { for_each_pair<T>(from, to, [](T a, T& c) { c = a; }); });
}

void scale(double beta, const Dense& c) {
  if (beta == 1) return;
  visit_floating(c.type, [&]<class T>(T) {
    if (beta == 0) return for_each_pair<T>(c, c, [](const T& /*same*/, T& to) { to = 0; });
    for_each_pair<T>(c, c, [factor = T(beta)](const T& /*same*/, T& to) { to *= factor; });
  });
}

void scale_add(double alpha, const Dense& a, double beta, const Dense& c) {
  if (alpha == 0) return scale(beta, c);
  visit_floating(c.type, [&]<class T>(T) {
    if (beta == 0) return for_each_pair<T>(a, c, [x = T(alpha)](T from, T& to) { to = x * from; });
    for_each_pair<T>(a, c, [x = T(alpha), y = T(beta)](T from, T& to) { to = x * from + y * to; });
  });
}

}  // namespace mvd::core
