#include "functions/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/scratch.h"
#include "base/text.h"

namespace mvd::core {

Selection::Selection(const Shard& shard, const mvd_rows& rows, const Caller& caller) : rows_(rows) {
  if (shard.index() != nullptr && rows.form == MVD_ROWS_ALL) {
    keys_ = std::make_shared<std::vector<std::uint64_t>>(shard.index()->sorted_keys(caller));
    rows_ = mvd_unsigned_ids64(keys_->data(), keys_->size());
  }
  const std::uint64_t count = shard.check_rows(rows_);
  if (count > kMaxTableBytes / shard.layout().row_bytes)
    fail(MVD_LIMIT, "table '{}': {} rows are past the limit of 64 TiB", shard.name(), count);
  shard.check_ids(rows_);
  if (!has_ids(rows_) || count == 1) rows_ = mvd_range(id_at(rows_, 0), count);
  is_contiguous_ = shard.index() == nullptr && !has_ids(rows_);
}

mvd_rows Selection::slice(std::uint64_t first, std::uint64_t count) const {
  if (!has_ids(rows_)) return mvd_range(rows_.first + first, count);
  return {rows_.form, count, 0, ids_of(rows_).slice(first, count).data};
}

void Selection::check_pairs_with(const Selection& other, const Shard& shard) const {
  if (other.count() != count()) {
    fail(MVD_INVALID, "table '{}': {} rows cannot be paired with {}", shard.name(), count(),
         other.count());
  }
}

mvd_rows checked_columns(const Shard& shard, const mvd_rows& columns) {
  const std::uint64_t cols = shard.spec().cols;
  if (columns.form == MVD_ROWS_ALL) return mvd_range(0, cols);
  if (columns.form == MVD_ROWS_RANGE) {
    if (columns.first <= cols && columns.count <= cols - columns.first) return columns;
    fail(MVD_INVALID, "table '{}': {} columns from column {} on do not fit in its {}", shard.name(),
         columns.count, columns.first, cols);
  }
  check_optional_list(columns, "the columns");
  const Ids ids = ids_of(columns);
  for (std::size_t at = 0; at < ids.count; ++at) {
    if (ids[at] < cols) continue;
    fail(MVD_INVALID, "table '{}': column {} at position {} is outside its {} columns",
         shard.name(), shown_id(columns, ids[at]), at, cols);
  }
  return columns;
}

void read_columns(const Shard& shard, std::uint64_t id, const mvd_rows& columns, std::byte* out,
                  const Caller& caller) {
  const Layout& layout = shard.layout();
  const std::size_t size = element_bytes(shard.spec().type);
  const auto gather = [&](const std::byte* row) {
    visit_type(shard.spec().type, [&]<class T>(T) {
      for (std::size_t i = 0; i < columns.count; ++i)
        reinterpret_cast<T*>(out)[i] = reinterpret_cast<const T*>(row)[id_at(columns, i)];
    });
  };
  if (shard.index() != nullptr) {
    thread_local Scratch<std::byte> scratch;
    std::byte* const row = scratch.take(layout.row_bytes).data();
    shard.get({&id, 1}, row, caller);
    return gather(row);
  }
  const std::uint64_t start = id * layout.row_bytes;
  if (!has_ids(columns))
    return shard.get_bytes(start + columns.first * size, columns.count * size, out, caller);
  if (layout.blocks_per_row == 1) {
    const auto read = [&] { gather(shard.stripes().data + start); };
    return shard.stripes().read_stably(stripe_of(id >> layout.block_shift, shard.stripes().mask),
                                       caller, std::cref(read));
  }
  for (std::size_t i = 0; i < columns.count; ++i)
    shard.get_bytes(start + id_at(columns, i) * size, size, out + i * size, caller);
}

std::uint64_t cut_after(const Layout& layout, std::uint64_t begin, std::uint64_t end,
                        std::uint64_t most) {
  const std::uint64_t reach = begin + std::max<std::uint64_t>(most, layout.block_bytes);
  return reach >= end ? end : reach - layout.position_of(reach).skipped;
}

std::vector<std::uint64_t> part_edges(const Layout& layout, std::uint64_t begin,
                                      std::uint64_t end) {
  // Long, since a reduction looks at the stripes before and after each.
  const std::uint64_t part_bytes =
      std::clamp<std::uint64_t>((end - begin) / 4, kPartBytes, 8 << 20);
  std::vector<std::uint64_t> edges = {begin};
  while (edges.back() < end) edges.push_back(cut_after(layout, edges.back(), end, part_bytes));
  return edges;
}

void reject_function(std::string_view given, const std::vector<std::string_view>& known) {
  check_name("name of the function", given);
  fail(MVD_INVALID, "there is no function '{}'; there are {}", given, fmt::join(known, ", "));
}

}  // namespace mvd::core
