// Rows together with their optimizer's state, for checkpoints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/shard.h"

namespace mvd::core {

// Some records in the caller's memory, plane after plane.
struct Records {
  // Of one row, or of each.
  [[nodiscard]] Run run_of(std::uint64_t row, std::uint64_t row_bytes) const {
    return {row * row_bytes + within.begin, row * row_bytes + within.end};
  }

  mvd_rows rows;  // a range, or keys
  Run within;     // each row: all of it, unless there is just one and it is cut into chunks
  std::span<std::byte> bytes;
  std::uint8_t* found = nullptr;  // for reading keys: one for each
};

void check_records(const Schema& table, const Records& records);

// With none torn.
void read_records(const Shard& shard, const Records& records, const Caller& caller);
// Into a table that nobody else sees.
void write_records(const Shard& shard, const Records& records, const Caller& caller);
// All of them, into such a table that differs only in having more rows.
void copy_records(const Shard& from, const Shard& to, const Caller& caller);

}  // namespace mvd::core
