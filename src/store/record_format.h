// Rows together with their optimizer's state, for checkpoints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/shard.h"

namespace mvd::core {

// A table's arrays, in the order that a checkpoint has them: the values, each part of each worker's
// state, and each worker's row values. Locations in them go by the offset of a record's values.
class RecordFormat {
 public:
  explicit RecordFormat(const Layout& layout) : layout_(layout) {}

  [[nodiscard]] std::size_t count() const {
    return shaped() + (layout_.values_per_row > 0 ? layout_.states : 0);
  }
  // The plane of a part of a worker's state. Its row values count as the part after the last.
  [[nodiscard]] std::size_t of_state(std::uint64_t worker, std::size_t part) const {
    return part < layout_.parts ? 1 + worker * layout_.parts + part : shaped() + worker;
  }
  // In the table's body.
  [[nodiscard]] Extent between(std::size_t plane, std::uint64_t begin, std::uint64_t end) const;
  [[nodiscard]] std::uint64_t row_bytes(std::size_t plane) const {
    return plane < shaped() ? layout_.row_bytes : layout_.values_per_row * sizeof(double);
  }
  // In all planes together.
  [[nodiscard]] std::uint64_t bytes_between(std::uint64_t begin, std::uint64_t end) const;
  [[nodiscard]] std::uint64_t row_bytes() const { return bytes_between(0, layout_.row_bytes); }

  [[nodiscard]] bool starts_a_record(std::uint64_t offset) const {
    const std::uint64_t within = offset % layout_.row_bytes;
    return layout_.blocks_per_row > 1 ? within % kChunkBytes == 0 : within == 0;
  }

 private:
  [[nodiscard]] std::size_t shaped() const { return 1 + layout_.states * layout_.parts; }

  const Layout& layout_;
};

// In all of these, the records lie plane after plane.

// Those of the values from `begin` to `end`, with none torn.
void copy_records(const Shard& table, std::uint64_t begin, std::uint64_t end, std::byte* out,
                  const Caller& caller);

// Stores the key's as the `at`-th of `room`, and returns its row, or kAbsent.
std::uint64_t copy_keyed_record(const Shard& table, std::uint64_t key, std::size_t at,
                                std::size_t room, std::byte* out, const Caller& caller);

// Into a table that nobody else sees. `rows` is checked: a range, or keys.
void store_records(const Shard& table, const mvd_rows& rows, const std::byte* records,
                   const Caller& caller);

}  // namespace mvd::core
