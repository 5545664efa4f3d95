#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "matrix/sparse.h"

namespace mvd::core {

// A private matrix. Threads may call its const members together.
class EditableSparse {
 public:
  explicit EditableSparse(SparseData data);

  [[nodiscard]] const SparseShape& shape() const { return data_->shape; }
  [[nodiscard]] std::uint64_t entries() const {
    return data_->values.size() / element_bytes(shape().type);
  }
  [[nodiscard]] const Sparse& view() const {
    if (!settled_.load(std::memory_order_acquire)) settle();
    return view_;
  }
  // Whoever holds this keeps the arrays as they are; the edits below then go to a copy.
  [[nodiscard]] std::shared_ptr<const void> share() const { return data_; }

  void append(std::uint64_t row, std::uint64_t col, double value);
  void resize(std::uint64_t rows, std::uint64_t cols, std::uint64_t reserve);
  void clear();

 private:
  void settle() const;
  void find_open_line();
  void begin_edit();
  void replace(SparseData data);

  std::shared_ptr<SparseData> data_;
  // Between appends, offsets are right only up to that of the last line with an entry, so that
  // building a matrix takes linear time.
  std::uint64_t open_line_ = 0;
  mutable std::atomic<bool> settled_ = true;
  mutable std::mutex settling_;
  mutable Sparse view_;
};

}  // namespace mvd::core
