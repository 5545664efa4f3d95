// Making sparse matrices: from a caller's arrays, and from other matrices.
#pragma once

#include <mvd/mvd.h>

#include "matrix/sparse.h"

namespace mvd::core {

// Throws what is wrong with the arrays.
SparseData build_sparse(const mvd_sparse_spec& spec, unsigned threads);

// Puts each line of CSR or CSC in rising order of index, and sums repeats in the order given.
void normalise(SparseData& data, unsigned threads);

// Packed copies. `shape` has the source's rows and columns, or more.
SparseData convert(const Sparse& source, const SparseShape& shape);
SparseData convert(const Dense& source, const SparseShape& shape);

// A matrix as packed CSR or CSC: the one given if it is that already, else a copy.
class Compressed {
 public:
  Compressed(const Sparse& source, mvd_sparse_format format);
  const Sparse& operator*() const { return view_; }
  const Sparse* operator->() const { return &view_; }

 private:
  SparseData copy_{};
  Sparse view_;
};

}  // namespace mvd::core
