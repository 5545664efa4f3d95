// Products, sums and norms of dense matrices, sparse matrices and tables.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/matrix.hpp>
#include <mvd/optimizer.hpp>
#include <mvd/sparse.hpp>
#include <mvd/table.hpp>

#include <cstdint>
#include <span>

namespace mvd {

struct ProductOptions {
  double alpha = 1;
  double beta = 0;
  /// By default, the budget of an operand's session, else this rank's share of the CPUs.
  unsigned threads = 0;
};

/// c = alpha a b + beta c. One operand is dense, or `a` is sparse and `b` a table.
inline void multiply(const Matrix& a, const Matrix& b, const MutableMatrix& c,
                     const ProductOptions& options = {}) {
  detail::check(mvd_multiply(options.alpha, a.handle(), b.handle(), options.beta, c.handle(),
                             options.threads));
}

/// alpha a b, with a block for each row of a sparse `a`, or column of a sparse `b`, that has an
/// entry.
inline Sparse multiply_blocks(const Matrix& a, const Matrix& b, double alpha = 1,
                              unsigned threads = 0) {
  mvd_sparse* blocks = nullptr;
  detail::check(mvd_multiply_blocks(alpha, a.handle(), b.handle(), threads, &blocks));
  return Sparse(blocks);
}

/// The backward pass of multiply(x, table, y), on the rows that x uses:
///
///     mvd::step_product(table, x.t(), gradient_of_y);
inline void step_product(const Table& table, const Matrix& a, const Matrix& b,
                         const StepOptions& options = {}) {
  detail::check(mvd_step_product(table.handle(), a.handle(), b.handle(),
                                 detail::CStepOptions(options).get()));
}
inline void add_product(const Table& table, const Matrix& a, const Matrix& b, double alpha = 1) {
  detail::check(mvd_add_product(table.handle(), alpha, a.handle(), b.handle()));
}

/// c = alpha a + beta c
inline void scale_add(double alpha, const Matrix& a, double beta, const MutableMatrix& c) {
  detail::check(mvd_scale_add(alpha, a.handle(), beta, c.handle()));
}
inline void to_dense(const Matrix& a, const MutableMatrix& c) { scale_add(1, a, 0, c); }

namespace detail {

inline double total(const Matrix& matrix, mvd_total kind) {
  double result = 0;
  check(mvd_matrix_total(matrix.handle(), kind, &result));
  return result;
}

}  // namespace detail

inline double sum(const Matrix& matrix) { return detail::total(matrix, MVD_TOTAL_SUM); }
inline double abs_sum(const Matrix& matrix) { return detail::total(matrix, MVD_TOTAL_ABS_SUM); }
/// Frobenius.
inline double norm(const Matrix& matrix) { return detail::total(matrix, MVD_TOTAL_NORM); }

}  // namespace mvd
