// NumPy's own C API, since the buffer protocol and DLPack each take longer than a Get of one row.
#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <climits>
#include <memory>
#include <string_view>

#include "tensors.h"

static_assert(NPY_ABI_VERSION >= 0x02000000, "only what is built with NumPy 2 runs with 1 and 2");

namespace mvd::python {
namespace {

struct NumpyType {
  int number;
  char kind;
  npy_intp bytes;
};

// In the order of mvd_type.
constexpr std::array<NumpyType, 8> kNumpyTypes = {{{NPY_FLOAT32, 'f', 4},
                                                   {NPY_FLOAT64, 'f', 8},
                                                   {NPY_INT32, 'i', 4},
                                                   {NPY_INT64, 'i', 8},
                                                   {NPY_INT8, 'i', 1},
                                                   {NPY_UINT8, 'u', 1},
                                                   {NPY_UINT32, 'u', 4},
                                                   {NPY_UINT64, 'u', 8}}};

nb::object owned(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

std::optional<Array> typed_array(void* data, char kind, npy_intp bytes, Shape shape,
                                 bool is_writable) {
  std::size_t count = 1;
  for (const std::intptr_t side : shape) count *= side;
  for (mvd_type type = 0; type < std::ssize(kNumpyTypes); ++type) {
    if (kNumpyTypes[type].kind == kind && kNumpyTypes[type].bytes == bytes)
      return Array{data, count, count * bytes, type, shape, is_writable};
  }
  return std::nullopt;
}

std::optional<Array> try_tensor(nb::handle object) {
  constexpr std::string_view kKinds = "iuf";  // in the order of DLPack's codes
  const std::optional<nb::dlpack::dltensor> tensor = try_plain_tensor(object);
  if (!tensor || tensor->dtype.code >= kKinds.size() || tensor->dtype.lanes != 1)
    return std::nullopt;
  std::byte* const data = static_cast<std::byte*>(tensor->data) + tensor->byte_offset;
  const int bytes = tensor->dtype.bits / CHAR_BIT;
  std::optional<Array> array = typed_array(data, kKinds[tensor->dtype.code], bytes,
                                           Shape(tensor->shape, tensor->ndim), true);
  if (!array || reinterpret_cast<std::uintptr_t>(data) % bytes != 0) return std::nullopt;
  array->is_tensor = true;
  return array;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

std::optional<mvd_rows> Array::as_ids() const {
  switch (type) {
    case MVD_I32: return mvd_ids32(as<std::int32_t>(), count);
    case MVD_I64: return mvd_ids64(as<std::int64_t>(), count);
    case MVD_U32: return mvd_unsigned_ids32(as<std::uint32_t>(), count);
    case MVD_U64: return mvd_unsigned_ids64(as<std::uint64_t>(), count);
    default: return std::nullopt;
  }
}

mvd_matrix Array::as_matrix() const {
  if (shape.size() != 2) throw nb::value_error("a matrix has two dimensions");
  return mvd_row_major(type, data, shape[0], shape[1]);
}

std::optional<Array> try_array(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return try_tensor(object);
  auto* const array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (!PyArray_ISCARRAY_RO(array)) return std::nullopt;
  // Not by its number, since long and long long have different ones.
  return typed_array(PyArray_DATA(array), PyArray_DESCR(array)->kind, PyArray_ITEMSIZE(array),
                     Shape(PyArray_DIMS(array), PyArray_NDIM(array)),
                     PyArray_ISWRITEABLE(array) != 0);
}

Array array_of(nb::handle object) {
  if (const std::optional<Array> array = try_array(object)) return *array;
  throw nb::type_error("expected a contiguous NumPy array of one of mvd's types");
}

std::optional<mvd_rows> try_rows(nb::handle object) {
  if (const std::optional<Array> array = try_array(object)) return array->as_ids();
  if (object.ptr() == Py_Ellipsis) return mvd_all_rows();
  std::uint64_t first = 0;
  if (PyRange_Check(object.ptr()) && object.attr("step").equal(nb::int_(1)) &&
      nb::try_cast(object.attr("start"), first))
    return mvd_range(first, nb::len(object));
  return std::nullopt;
}

mvd_string string_of(nb::handle text) {
  if (!PyUnicode_Check(text.ptr()))
    nb::raise_type_error("keys must be strings, not %s", nb::inst_name(text).c_str());
  Py_ssize_t size = 0;
  const char* const data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

std::optional<Rows> try_strings(nb::handle object) {
  if (!PyArray_Check(object.ptr())) return std::nullopt;
  auto* const array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_ISCARRAY_RO(array)) return std::nullopt;
  const std::span items(static_cast<PyObject**>(PyArray_DATA(array)), PyArray_SIZE(array));
  Rows rows{{}, Shape(PyArray_DIMS(array), PyArray_NDIM(array))};
  rows.strings.reserve(items.size());
  rows.held.reserve(items.size());
  for (PyObject* const item : items)
    rows.strings.push_back(
        string_of(rows.held.emplace_back(nb::borrow(item != nullptr ? item : Py_None))));
  rows.c = mvd_strings(rows.strings.data(), rows.strings.size());
  return rows;
}

Rows rows_of(nb::handle object) {
  if (const std::optional<mvd_rows> rows = try_rows(object)) return {*rows};
  if (std::optional<Rows> rows = try_strings(object)) return std::move(*rows);
  throw nb::type_error("expected Ellipsis, a range or a contiguous array of ids");
}

nb::list strings_in(mvd_string_list* handle) {
  const std::unique_ptr<mvd_string_list, void (*)(mvd_string_list*)> list(handle,
                                                                          mvd_string_list_close);
  nb::list strings;
  for (const auto [data, size] :
       std::span(mvd_string_list_data(handle), mvd_string_list_size(handle)))
    strings.append(nb::str(data, size));
  return strings;
}

void Padding::give(nb::handle padding, mvd_bags& bags) {
  if (nb::isinstance<nb::str>(padding)) {
    string_ = string_of(padding);
    bags.padding_string = &string_;
  } else if (!padding.is_none()) {
    id_ = nb::cast<std::int64_t>(padding);
    bags.padding = &id_;
  }
}

nb::object new_array(mvd_type type, Shape shape) {
  return owned(
      PyArray_SimpleNew(static_cast<int>(shape.size()), shape.data(), kNumpyTypes[type].number));
}

nb::object array_over(const void* data, mvd_type type, std::uint64_t rows, std::uint64_t cols,
                      std::uint64_t stride, bool is_writable, nb::handle owner) {
  const NumpyType& element = kNumpyTypes[type];
  const std::array shape = {static_cast<npy_intp>(rows), static_cast<npy_intp>(cols)};
  const std::array strides = {static_cast<npy_intp>(stride) * element.bytes, element.bytes};
  if (rows == 0 || cols == 0) return new_array(type, shape);  // then `data` may be null
  nb::object array = owned(PyArray_New(&PyArray_Type, 2, shape.data(), element.number,
                                       strides.data(), const_cast<void*>(data), 0,
                                       is_writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.inc_ref().ptr()) !=
      0)
    throw nb::python_error();
  return array;
}

}  // namespace mvd::python
