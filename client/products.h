// Operations on operands of any kind: they check that those fit, and choose the engine's routine.
#pragma once

#include <mvd/mvd.h>

#include "matrix/dense.h"
#include "sparse.h"
#include "table.h"

namespace mvd::client {

// A checked mvd_matrix.
struct Operand {
  [[nodiscard]] bool is_dense() const { return sparse == nullptr && table == nullptr; }
  [[nodiscard]] Operand t() const { return {dense.t(), sparse, table, !transposed}; }
  [[nodiscard]] core::Sparse sparse_view() const {
    return transposed ? sparse->view().t() : sparse->view();
  }
  [[nodiscard]] const Session* session() const {
    return sparse != nullptr  ? sparse->session().get()
           : table != nullptr ? table->session().get()
                              : nullptr;
  }

  core::Dense dense;  // of the other kinds, the type and the shape
  const Sparse* sparse = nullptr;
  const TableHandle* table = nullptr;
  bool transposed = false;
};

void multiply(double alpha, const Operand& a, const Operand& b, double beta, const core::Dense& c,
              unsigned threads);
Sparse multiply_blocks(double alpha, const Operand& a, const Operand& b, unsigned threads);

// Adds alpha a b to the table or, if there are options, steps it with that gradient.
void apply_product(const TableHandle& table, double alpha, const Operand& a, const Operand& b,
                   const mvd_step_options* options);

void scale_add(double alpha, const Operand& a, double beta, const core::Dense& c);
double total(const Operand& matrix, mvd_total kind);

// Throws unless `dense`, which `what` names, has that type and shape.
void check_fit(const core::Dense& dense, const char* what, mvd_type type, std::uint64_t rows,
               std::uint64_t cols);

}  // namespace mvd::client
