// Going through a table's rows in the order that they lie in, whatever their keys.
#pragma once

#include <functional>
#include <string>

#include "store/store.h"

namespace mvd::core {

// Of a keyed table, some of them have no key, and any values.
std::uint64_t rows_to_scan(const Store& store);

// Calls use(values), and again if a writer was met. Its last call has no row torn.
void scan_rows(const Store& store, RowRange rows, const Caller& caller,
               const std::function<void(const std::byte*)>& use);

// A row's id in its table, or its key.
struct RowName {
  auto operator<=>(const RowName&) const = default;

  std::string text;  // first, so that strings go by their bytes
  std::uint64_t word = 0;
};

// Copies the row, and its name of the same instant. False if no key has it.
bool read_named_row(const Store& store, std::uint64_t row, const Caller& caller, std::byte* values,
                    RowName& name);

}  // namespace mvd::core
