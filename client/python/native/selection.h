// The rows of a Get, set, Add or step, and the shape that their values must have.
#pragma once

#include <algorithm>
#include <array>

#include "arrays.h"

namespace mvd::python {

class Selection {
 public:
  Selection(const mvd_table_spec& table, nb::handle ids) : type_(table.type) {
    if (table.key_type == MVD_KEY_STRING) {
      strings_ = try_strings(ids);
      if (!strings_ || strings_->shape.size() >= sides_.size()) return;
      rows_ = strings_->c;
      for (const std::intptr_t side : strings_->shape) append(side);
    } else if (PyLong_CheckExact(ids.ptr())) {
      int overflow = 0;
      id_ = PyLong_AsLongLongAndOverflow(ids.ptr(), &overflow);
      if (overflow == 0) rows_ = mvd_ids64(&id_, 1);
    } else if (const std::optional<Array> list = try_array(ids)) {
      if (list->shape.size() >= sides_.size()) return;
      rows_ = list->as_ids();
      list_ = {list->as<const std::byte>(), list->bytes};
      for (const std::intptr_t side : list->shape) append(side);
    } else if (ids.ptr() == Py_Ellipsis && table.kind == MVD_KIND_KEYED) {
      return;  // the keys must be listed first
    } else if ((rows_ = try_rows(ids))) {
      append(rows_->form == MVD_ROWS_ALL ? table.rows : rows_->count);
    }
    if (table.kind != MVD_KIND_ARRAY) append(table.cols);
  }
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;

  // If not, the ids must be converted first.
  [[nodiscard]] bool is_ready() const { return rows_.has_value(); }
  [[nodiscard]] const mvd_rows& rows() const { return *rows_; }
  [[nodiscard]] Shape shape() const { return {sides_.data(), dimensions_}; }

  [[nodiscard]] std::optional<std::int64_t> only_id() const {
    if (rows_->count != 1 || rows_->form != MVD_ROWS_I64) return std::nullopt;
    return *static_cast<const std::int64_t*>(rows_->ids);
  }

  // Nothing unless they can be used as they are.
  [[nodiscard]] std::optional<Array> values_in(nb::handle object) const {
    std::optional<Array> values = is_ready() ? try_array(object) : std::nullopt;
    if (values && (values->type != type_ || !std::ranges::equal(values->shape, shape())))
      values.reset();
    return values;
  }

  // The same for a result, which must also leave the ids alone.
  [[nodiscard]] std::optional<Array> room_in(nb::handle object) const {
    std::optional<Array> room = values_in(object);
    if (!room || !room->is_writable) return std::nullopt;
    const auto* const first = room->as<const std::byte>();
    if (first < list_.data() + list_.size() && list_.data() < first + room->bytes) room.reset();
    return room;
  }

 private:
  void append(std::uint64_t side) { sides_[dimensions_++] = static_cast<std::intptr_t>(side); }

  const mvd_type type_;
  std::int64_t id_ = 0;
  std::optional<mvd_rows> rows_;
  std::optional<Rows> strings_;
  std::span<const std::byte> list_;
  std::size_t dimensions_ = 0;
  std::array<std::intptr_t, 64> sides_;  // NumPy's most
};

}  // namespace mvd::python
