// Arrays and tensors as libmvd's buffers, ids and matrices. Converting is left to the Python code.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "call.h"

namespace mvd::python {

using Shape = std::span<const std::intptr_t>;

// A contiguous and aligned array of one of mvd's types, in this machine's byte order. It borrows
// from the Python object.
struct Array {
  void* data;
  std::size_t count;
  std::size_t bytes;
  mvd_type type;
  Shape shape;
  bool is_writable;
  bool is_tensor = false;

  [[nodiscard]] std::optional<mvd_rows> as_ids() const;
  [[nodiscard]] mvd_matrix as_matrix() const;
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
};

void import_numpy();

std::optional<Array> try_array(nb::handle object);
Array array_of(nb::handle object);

// From Ellipsis for all, a range in steps of 1, or an array of integers.
std::optional<mvd_rows> try_rows(nb::handle object);
mvd_rows rows_of(nb::handle object);

nb::object new_array(mvd_type type, Shape shape);

// A matrix whose rows start `stride` elements apart, in memory that `owner` keeps.
nb::object array_over(const void* data, mvd_type type, std::uint64_t rows, std::uint64_t cols,
                      std::uint64_t stride, bool is_writable, nb::handle owner);

}  // namespace mvd::python
