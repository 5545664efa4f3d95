// The hot loops of sparse x dense, for each SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>

#include "matrix/sparse.h"

namespace mvd::core {

// `a` is CSR or CSC, and `b` and `c` have whole rows.
struct ProductJob {
  double alpha;
  const Sparse& a;
  const Dense& b;
  double beta;
  const Dense& c;
  bool far;  // the rows that the indices choose are not in the cache
};

// From `first` up to `end`.
struct Interval {
  std::uint64_t first;
  std::uint64_t end;
};

// With just these lines of `a`. For CSR that gives those rows of c = alpha a b + beta c. For CSC it
// gives all of c, as if the other lines were empty.
void run_product(const ProductJob& job, Interval lines);

}  // namespace mvd::core
