// Products of a dense matrix and a whole table. Shapes and types have been checked to agree.
#pragma once

#include <cstdint>

#include "matrix/dense.h"
#include "table/scan.h"

namespace mvd::core {

// c = alpha a T + beta c, where T is the table or its transpose.
void multiply(double alpha, const Dense& a, const Scan& table, bool transposed, double beta,
              const Dense& c, unsigned threads);

}  // namespace mvd::core
