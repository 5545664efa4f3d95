// Filling a table that nobody else sees yet.
#pragma once

#include <functional>

#include "matrix/dense.h"
#include "table/table.h"

namespace mvd::core {

// Checks the values and sets them. Keys need not wait to be admitted.
void set_new_rows(const Table& table, const mvd_rows& rows, const std::byte* values);

// Has `give` fill packed memory with the next of the rows, which are a range or keys. That is the
// table's own if it can be.
enum class Blocks : bool { kSmall, kOne };
void fill_rows(const Table& table, const mvd_rows& rows, Blocks blocks,
               const std::function<void(const Dense&)>& give);

// Tells the table the sign of the keys that it was given, which all differ. Throws if it has
// evicted any.
void finish_keys(const Table& table, std::uint64_t count, std::uint64_t signs);

// The rows and keys of a table of floats, and its state if both have an optimizer.
void copy_converted(const Table& from, const Table& to);

}  // namespace mvd::core
