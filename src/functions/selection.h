// What every row function does with its rows: checks them, and cuts them into tiles.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "table/shard.h"

namespace mvd::core {

// Checked rows, as a range or as ids.
class Selection {
 public:
  Selection(const Shard& shard, const mvd_rows& rows, const Caller& caller);

  [[nodiscard]] std::uint64_t count() const { return rows_.count; }
  std::uint64_t operator[](std::uint64_t position) const { return id_at(rows_, position); }
  [[nodiscard]] mvd_rows slice(std::uint64_t first, std::uint64_t count) const;

  // Whether the rows lie one after another in memory.
  [[nodiscard]] bool is_contiguous() const { return is_contiguous_; }

  // Throws unless there are as many.
  void check_pairs_with(const Selection& other, const Shard& shard) const;

 private:
  std::shared_ptr<const std::vector<std::uint64_t>> keys_;  // if all were asked for
  mvd_rows rows_;
  bool is_contiguous_;
};

// Columns as a range or as ids. Throws if one is outside the table.
mvd_rows checked_columns(const Shard& shard, const mvd_rows& columns);

// Copies these columns of one row.
void read_columns(const Shard& shard, std::uint64_t id, const mvd_rows& columns, std::byte* out,
                  const Caller& caller);

// A tile is what is worked on at a time: it stays in the L1 cache, and cuts no block.
inline constexpr std::uint64_t kTileBytes = 16 << 10;

// Where the bytes of the table from `begin` to `end` may be cut, at most `most` on; but never
// before the end of the first block.
std::uint64_t cut_after(const Layout& layout, std::uint64_t begin, std::uint64_t end,
                        std::uint64_t most);

// Such cuts of all those bytes, for threads to share. They include both ends.
std::vector<std::uint64_t> part_edges(const Layout& layout, std::uint64_t begin, std::uint64_t end);

[[noreturn]] void reject_function(std::string_view given,
                                  const std::vector<std::string_view>& known);

}  // namespace mvd::core
