#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "matrix/dense.h"
#include "table/table.h"

namespace mvd::core {

// Reads a whole table, a few rows at a time, as any client does: no row is torn, and the rows are
// not from one instant. A keyed table's rows come in the order of the keys that it has at the
// start.
class Scan {
 public:
  explicit Scan(const Table& table);

  [[nodiscard]] const Spec& spec() const { return table_.spec(); }
  [[nodiscard]] std::uint64_t rows() const { return rows_; }
  [[nodiscard]] const KeyList& keys() const { return keys_; }
  [[nodiscard]] std::uint64_t id_of(std::uint64_t row) const {
    return table_.is_keyed() ? keys_.ids()[row] : row;
  }

  // `out` is packed.
  void read(std::uint64_t first, const Dense& out) const;

  // Whether a key had gone when its row was read, which then had initial values.
  [[nodiscard]] bool has_missed() const { return has_missed_; }
  // Copies all rows to `memory`, from which they are read from now on, and drops the keys that have
  // gone.
  void settle(std::byte* memory);

  // Calls take(first row, copies) for the part-th of `parts` equal shares of the rows.
  void for_each_block(const std::function<void(std::uint64_t, const Dense&)>& take,
                      std::size_t part = 0, std::size_t parts = 1) const;

 private:
  // Returns, for a keyed table, which were there.
  [[nodiscard]] std::vector<std::uint8_t> get(std::uint64_t first, const Dense& out) const;

  const Table& table_;
  KeyList keys_;
  std::uint64_t rows_;
  const std::byte* settled_ = nullptr;
  mutable std::atomic<bool> has_missed_ = false;
};

}  // namespace mvd::core
