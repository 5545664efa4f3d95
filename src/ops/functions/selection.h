// What every row function does with its rows: checks them, and cuts them into tiles.
#pragma once

#include <mvd/mvd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "ops/functions/functions.h"
#include "ops/shard.h"

namespace mvd::core {

// Checked rows, as a range or as ids.
class Selection {
 public:
  Selection(const Shard& shard, const mvd_rows& rows, const Caller& caller)
      : Selection(shard, rows, [&] { return shard.sorted_keys(caller); }) {}
  Selection(const Schema& table, const mvd_rows& rows, const std::function<KeyList()>& sorted_keys);

  [[nodiscard]] std::uint64_t count() const { return rows_.count; }
  std::uint64_t operator[](std::uint64_t position) const { return id_at(rows_, position); }
  [[nodiscard]] const mvd_rows& all() const { return rows_; }
  [[nodiscard]] mvd_rows slice(std::uint64_t first, std::uint64_t count) const {
    return slice_of(rows_, first, count);
  }

  // Whether the rows lie one after another in memory.
  [[nodiscard]] bool is_contiguous() const { return is_contiguous_; }

  // Whether they are the keys that a table had, some of which may have gone since.
  [[nodiscard]] bool is_listing() const { return keys_ != nullptr; }

  // These throw unless there are as many.
  void check_pairs_with(const Selection& other, const Schema& table) const;
  void check_results(std::size_t room, const Schema& table) const;

 private:
  std::shared_ptr<const KeyList> keys_;  // if all were asked for
  mvd_rows rows_;
  bool is_contiguous_;
};

// By a Get, which fetches rows ahead and knows keys.
class RowCopies {
 public:
  template <std::invocable<Call> Get>
  RowCopies(const Schema& table, const mvd_rows& rows, const Get& get)
      : row_bytes_(table.layout().row_bytes),
        values_(rows.count * row_bytes_),
        found_(table.is_keyed() ? rows.count : 0) {
    get(Call{Verb::kGet, rows, table.spec().type, values_.data(), rows.count * table.spec().cols,
             found_.data()});
  }
  RowCopies(const Shard& shard, const mvd_rows& rows, const Caller& caller)
      : RowCopies(shard, rows, [&](const Call& call) { shard.run(call, caller); }) {}

  std::byte* operator[](std::size_t i) const { return values_.data() + i * row_bytes_; }
  [[nodiscard]] bool is_absent(std::size_t i) const { return !found_.empty() && found_[i] == 0; }

 private:
  std::uint64_t row_bytes_;
  Buffer<std::byte> values_;
  Buffer<std::uint8_t> found_;
};

inline bool takes_whole_rows(const Schema& table) {
  return table.is_keyed() || table.layout().codec.has_scales();
}

// Checked columns, as a range or as ids.
class Columns {
 public:
  // Those of a list that lie in one record, which are read or written together.
  struct Group {
    std::uint64_t begin;  // the bytes of the row from the first of them to the last
    std::uint64_t end;
    std::span<const std::size_t> positions;  // in the list, in its order
  };

  Columns(const Shard& shard, const mvd_rows& columns);
  Columns(const Columns&) = delete;
  Columns& operator=(const Columns&) = delete;

  [[nodiscard]] std::uint64_t count() const { return columns_.count; }
  std::uint64_t operator[](std::uint64_t position) const { return id_at(columns_, position); }
  [[nodiscard]] bool is_range() const { return !has_ids(columns_); }
  // None for a range, unless the table takes whole rows.
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

  // Copies them from one row of the table, or from a copy of one.
  void read(std::uint64_t id, std::byte* out, const Caller& caller) const;
  void gather(const std::byte* row, std::byte* out) const;

 private:
  // `values` start with the group's first.
  void gather(const Group& group, const std::byte* values, std::byte* out) const;

  const Shard& shard_;
  const mvd_rows columns_;
  std::vector<std::size_t> positions_;
  std::vector<Group> groups_;
};

// Throws if one is outside the table.
mvd_rows checked_columns(const Schema& shard, const mvd_rows& columns);
void check_has_diagonal(const Schema& table);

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

// `others` are names to offer as well, if there is no such function.
template <class Function>
const Function& find_function(std::span<const Function> all, std::string_view name,
                              std::initializer_list<std::string_view> others = {}) {
  if (const auto found = std::ranges::find(all, name, &Function::name); found != all.end())
    return *found;
  std::vector<std::string_view> known(all.size());
  std::ranges::transform(all, known.begin(), &Function::name);
  known.insert(known.end(), others);
  reject_function(name, known);
}

}  // namespace mvd::core
