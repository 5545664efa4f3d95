#pragma once

#include <mvd/mvd.hpp>

#include <optional>
#include <span>
#include <vector>

namespace examples {

// All the rows of a table that nobody changes: its own memory if that is on this machine, so that
// it is there once however many workers read it, and else a copy.
template <class T>
class Contents {
 public:
  explicit Contents(const mvd::Table& table) : rows_(table.rows()), cols_(table.cols()) {
    try {
      view_ = table.view<const T>();
    } catch (const mvd::Error& error) {
      if (error.status() != MVD_INVALID) throw;
      copy_.resize(rows_ * cols_);
      table.get(copy_);
    }
  }

  [[nodiscard]] bool is_copy() const { return !view_; }
  [[nodiscard]] const T* data() const { return view_ ? view_->data() : copy_.data(); }
  [[nodiscard]] std::uint64_t rows() const { return rows_; }
  [[nodiscard]] std::uint64_t cols() const { return cols_; }
  std::span<const T> operator[](std::uint64_t row) const { return {data() + row * cols_, cols_}; }

 private:
  std::uint64_t rows_;
  std::uint64_t cols_;
  std::optional<mvd::View<const T>> view_;
  std::vector<T> copy_;
};

}  // namespace examples
