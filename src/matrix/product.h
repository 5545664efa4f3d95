// Products whose left operand is sparse; transposing everything gives the others. Shapes and types
// have been checked to agree.
#pragma once

#include "matrix/sparse.h"
#include "ops/bags.h"

namespace mvd::core {

// c = alpha a b + beta c
void multiply(double alpha, const Sparse& a, const Dense& b, double beta, const Dense& c,
              unsigned threads);

// The same, where column j of `a` goes with row or key j of a table, which `pool` looks up.
void multiply(double alpha, const Sparse& a,
              const std::function<void(const Bags&, std::byte*)>& pool, double beta,
              const Dense& c);

// The first of these for the block formats, which that hands over to this.
void multiply_from_blocks(double alpha, const Sparse& a, const Dense& b, double beta,
                          const Dense& c, unsigned threads);

// alpha a b in MVD_BLOCK_ROWS, with a block for each row of `a` that has an entry.
SparseData multiply_into_blocks(double alpha, const Sparse& a, const Dense& b, unsigned threads);

}  // namespace mvd::core
