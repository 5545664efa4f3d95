#pragma once

#include "c_api/boundary.h"
#include "products.h"

namespace mvd::client {

// `what` names it in errors.
[[gnu::always_inline]] inline Operand operand_of(const mvd_matrix& given, const char* what) {
  if (core::is_dense(given)) return {core::checked_dense(given, what)};
  Operand operand{};
  if ((given.form | 1) == MVD_MATRIX_SPARSE_TRANSPOSED) {
    operand.sparse = &sparse_of(static_cast<const mvd_sparse*>(given.data));
    const core::Sparse& view = operand.sparse->view();
    operand.dense = core::Dense::row_major(view.type, nullptr, view.rows, view.cols);
  } else if ((given.form | 1) == MVD_MATRIX_TABLE_TRANSPOSED) {
    operand.table = &table_of(static_cast<const mvd_table*>(given.data));
    operand.table->table().check_current();
    const core::Spec& spec = operand.table->table().spec();
    operand.dense = core::Dense::row_major(spec.type, nullptr, spec.rows, spec.cols);
  } else {
    fail(MVD_INVALID, "{} is no matrix: its form is {}", what, given.form);
  }
  return (given.form & 1) != 0 ? operand.t() : operand;
}

}  // namespace mvd::client
