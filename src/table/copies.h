// Choosing and copying rows of any table, for what works on copies.
#pragma once

#include <algorithm>

#include "ops/functions/selection.h"
#include "table/table.h"

namespace mvd::core {

inline Selection select_rows(const Table& table, const mvd_rows& rows) {
  return {table, rows, [&] { return table.sorted_keys(); }};
}

inline std::uint64_t batch_rows(const Table& table) {
  return std::max<std::uint64_t>(1, table.batch_bytes() / table.layout().row_bytes);
}

inline RowCopies copy_rows(const Table& table, const mvd_rows& rows) {
  return {table, rows, [&](const Call& call) { table.run(op::Move{call}); }};
}

}  // namespace mvd::core
