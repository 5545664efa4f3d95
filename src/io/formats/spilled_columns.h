#pragma once

#include <functional>

#include "base/descriptor.h"
#include "matrix/dense.h"

namespace mvd::core {

// A matrix that comes column after column, kept in a temporary file so that it can be passed on row
// after row with little memory.
class SpilledColumns {
 public:
  // `read` fills one row with the next of the values.
  SpilledColumns(mvd_type type, std::uint64_t rows, std::uint64_t cols,
                 const std::function<void(const Dense&)>& read);

  void read_next_rows(const Dense& out);

 private:
  void read_band();

  const std::uint64_t rows_;
  const Descriptor file_;
  const OwnedDense band_;  // so many rows from the first on, column after column
  std::uint64_t first_ = 0;
  std::uint64_t count_ = 0;
  std::uint64_t next_ = 0;
};

}  // namespace mvd::core
