// Other libraries' sparse x dense products, each set up as its manual advises for speed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/timing.h"

namespace bench {

struct Csr {
  std::string name;
  int rows;
  int cols;
  std::vector<int> offsets;
  std::vector<int> indices;
  std::vector<float> values;
};

// c = a b, or the same with `a` transposed. The dense matrices are row-major.
struct Product {
  [[nodiscard]] int inner() const { return transposed ? a.rows : a.cols; }
  [[nodiscard]] int outer() const { return transposed ? a.cols : a.rows; }

  const Csr& a;
  bool transposed;
  const float* b;
  float* c;
  int width;
  int threads;
};

Job with_eigen(const Product& product);

// `library` is the path of libmkl_rt. With `inspect`, MKL first studies the matrix and may keep a
// copy in a form of its own; that is not timed.
Job with_mkl(const Product& product, const std::string& library, bool inspect);

// Its operands and its result are in its own memory, and `c` is not written.
Job with_graphblas(const Product& product);

}  // namespace bench
