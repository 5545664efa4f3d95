// The work that BLIS does, with the kernels for this CPU.
#pragma once

#include <mvd/mvd.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "matrix/dense.h"

namespace mvd::core {

// BLIS's name for the kernels that large products run on, such as "skx".
const char* blis_kernels();

// c = alpha a b + beta c, for shapes and types that agree.
void multiply(double alpha, const Dense& a, const Dense& b, double beta, const Dense& c,
              unsigned threads);

// A sum or norm of values that come in pieces of any length and type.
class Total {
 public:
  explicit Total(mvd_total kind);

  void add(mvd_type type, const std::byte* values, std::uint64_t count);
  void add(const Dense& matrix);
  [[nodiscard]] double result();

 private:
  static constexpr std::size_t kHeld = 1024;
  void settle();

  mvd_total kind_;
  long double total_ = 0;  // whose range takes the square of any double
  std::array<double, kHeld> held_;
  std::size_t count_ = 0;
};

}  // namespace mvd::core
