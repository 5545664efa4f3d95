// Arrays and tensors as libmvd's buffers, ids and matrices. Converting is left to the Python code.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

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

// Such rows, or strings. It holds those, since another thread may change their array meanwhile.
struct Rows {
  operator const mvd_rows&() const { return c; }

  mvd_rows c;
  Shape shape = {};  // of the strings
  std::vector<mvd_string> strings = {};
  std::vector<nb::object> held = {};
};
// From a contiguous array of objects, which must all be str.
std::optional<Rows> try_strings(nb::handle object);
Rows rows_of(nb::handle object);

mvd_string string_of(nb::handle text);
// As a list of str. It closes the handle.
nb::list strings_in(mvd_string_list* handle);

// The id that bags skip: None, an int or a str.
class Padding {
 public:
  // They then point into this, and into the object.
  void give(nb::handle padding, mvd_bags& bags);

 private:
  std::int64_t id_ = 0;
  mvd_string string_ = {};
};

nb::object new_array(mvd_type type, Shape shape);

// A matrix whose rows start `stride` elements apart, in memory that `owner` keeps.
nb::object array_over(const void* data, mvd_type type, std::uint64_t rows, std::uint64_t cols,
                      std::uint64_t stride, bool is_writable, nb::handle owner);

}  // namespace mvd::python
