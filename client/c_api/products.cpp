// The exported functions for products and other operations on operands.
#include "c_api/operand.h"

using namespace mvd::client;
using mvd::core::checked_dense;

mvd_status mvd_multiply(double alpha, mvd_matrix a, mvd_matrix b, double beta, mvd_matrix c,
                        uint32_t threads) {
  return guarded([&] {
    multiply(alpha, operand_of(a, "the first operand"), operand_of(b, "the second operand"), beta,
             checked_dense(c, "the result"), threads);
  });
}

mvd_status mvd_multiply_blocks(double alpha, mvd_matrix a, mvd_matrix b, uint32_t threads,
                               mvd_sparse** blocks) {
  return create(blocks, [&] {
    return new mvd_sparse{multiply_blocks(alpha, operand_of(a, "the first operand"),
                                          operand_of(b, "the second operand"), threads)};
  });
}

mvd_status mvd_add_product(mvd_table* table, double alpha, mvd_matrix a, mvd_matrix b) {
  return guarded([&] {
    apply_product(table_of(table), alpha, operand_of(a, "the first operand"),
                  operand_of(b, "the second operand"), nullptr);
  });
}

mvd_status mvd_step_product(mvd_table* table, mvd_matrix a, mvd_matrix b,
                            const mvd_step_options* options) {
  return guarded([&] {
    const mvd_step_options chosen = step_options(options);
    apply_product(table_of(table), 1, operand_of(a, "the first operand"),
                  operand_of(b, "the second operand"), &chosen);
  });
}

mvd_status mvd_scale_add(double alpha, mvd_matrix a, double beta, mvd_matrix c) {
  return guarded([&] {
    scale_add(alpha, operand_of(a, "the operand"), beta, checked_dense(c, "the result"));
  });
}

mvd_status mvd_matrix_total(mvd_matrix matrix, mvd_total kind, double* result) {
  return guarded([&] {
    required(result, "place for the result") = total(operand_of(matrix, "the operand"), kind);
  });
}
