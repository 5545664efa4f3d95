#include "store/row_supply.h"

#include <algorithm>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

// Enough that writers seldom meet at the source, and the hardware follows each one's new rows.
constexpr std::uint64_t kBatchBytes = 64 << 10;

}  // namespace

RowSupply::RowSupply(const Stripes& stripes, const KeyMap& map, std::uint64_t row_bytes)
    : stripes_(&stripes),
      map_(map),
      batch_(std::clamp<std::uint64_t>(kBatchBytes / row_bytes, 16, 1024)) {}

std::uint64_t RowSupply::ready() const {
  if (map_.splits == nullptr) return map_.capacity;
  return std::min<std::uint64_t>(peek(source()->ready), map_.capacity);
}

void RowSupply::set_ready(std::uint64_t rows) const {
  std::atomic_ref(source()->ready).store(rows, std::memory_order_release);
}

std::uint64_t RowSupply::used() const {
  const std::uint64_t rows = peek(source()->used);
  return std::min(rows, ready());
}

bool RowSupply::has_row(std::size_t pool) const {
  Pool& rows = *pool_at(pool);
  return peek(rows.free) != 0 || peek(rows.next) < peek(rows.end);
}

// Any pool's freed rows come before fresh ones, so that churn takes no more memory.
std::optional<std::size_t> RowSupply::choose(std::size_t own) const {
  if (has_row(own)) return own;
  std::optional<std::size_t> with_fresh_rows;
  for (std::size_t step = 1; step < kPools; ++step) {
    const std::size_t pool = (own + step) % kPools;
    if (peek(pool_at(pool)->free) != 0) return pool;
    if (has_row(pool)) with_fresh_rows = pool;
  }
  return used() < ready() ? own : with_fresh_rows;
}

void RowSupply::refill(Writer& writer, std::size_t pool) const {
  const InnerLock lock(writer, kPools);
  Pool rows = *pool_at(pool);
  rows.next = static_cast<std::uint32_t>(used());
  rows.end = static_cast<std::uint32_t>(std::min(rows.next + batch_, ready()));
  Edit edit(writer, *stripes_);
  edit.store(pool_at(pool), rows);
  edit.store(&source()->used, std::uint64_t{rows.end});
  edit.apply();
}

std::optional<std::size_t> RowSupply::reserve(Writer& writer) const {
  while (const std::optional<std::size_t> pool = choose(pool_of(writer))) {
    writer.lock_inner(*pool);
    bool is_kept = false;
    const ScopeExit unlock([&] {
      if (!is_kept) writer.unlock_inner(*pool);
    });
    if (!has_row(*pool) && used() < ready()) refill(writer, *pool);
    is_kept = has_row(*pool);
    if (is_kept) return pool;
  }
  return std::nullopt;
}

std::uint64_t RowSupply::next_row(std::size_t pool) const {
  const Pool& rows = *pool_at(pool);
  assert(rows.next <= rows.end && rows.end <= used());
  const std::uint64_t row = map_.row_of(rows.free != 0 ? rows.free : rows.next + 1);
  if (row == kAbsent) fail(MVD_MISMATCH, "the index of table '{}' is damaged", *stripes_->table);
  return row;
}

void RowSupply::take(Edit& edit, std::size_t pool) const {
  Pool rows = *pool_at(pool);
  if (rows.free != 0) {
    rows.free = static_cast<Link>(map_.nodes[next_row(pool)].key);
  } else {
    ++rows.next;
  }
  ++rows.totals.insertions;
  edit.store(pool_at(pool), rows);
}

void RowSupply::give_back(Edit& edit, std::size_t pool, std::uint64_t row, Cause cause) const {
  Pool rows = *pool_at(pool);
  edit.store(map_.nodes + row,
             {std::exchange(rows.free, static_cast<Link>(row + 1)), map_.nodes[row].next});
  ++rows.totals.removals;
  if (cause == Cause::kEvicted) ++rows.totals.evictions;
  edit.store(pool_at(pool), rows);
}

RowSupply::Totals RowSupply::totals() const {
  Totals sum;
  for (std::size_t pool = 0; pool < kPools; ++pool) {
    Totals& own = pool_at(pool)->totals;
    sum.insertions += peek(own.insertions);
    sum.removals += peek(own.removals);
    sum.evictions += peek(own.evictions);
  }
  return sum;
}

// The totals only rise. So if nothing was removed around a reading, the table had that many keys at
// some instant of it.
std::uint64_t RowSupply::key_count() const {
  constexpr int kTries = 8;
  Totals before = totals();
  Totals reading = totals();
  for (int tries = 1; tries < kTries; ++tries) {
    const Totals after = totals();
    if (after.removals == before.removals) break;
    before = std::exchange(reading, after);
  }
  return std::min(reading.insertions - std::min(reading.insertions, reading.removals), ready());
}

std::optional<std::vector<RowRange>> RowSupply::packed_rows() const {
  const std::uint64_t end = used();
  std::vector<std::pair<std::uint64_t, std::uint64_t>> gaps = {{end, end}};
  for (std::size_t pool = 0; pool < kPools; ++pool) {
    Pool& rows = *pool_at(pool);
    if (peek(rows.free) != 0) return std::nullopt;
    const std::uint64_t first = peek(rows.next);
    const std::uint64_t last = std::min<std::uint64_t>(peek(rows.end), end);
    if (first < last) gaps.emplace_back(first, last);
  }
  std::ranges::sort(gaps);
  std::vector<RowRange> ranges;
  std::uint64_t first = 0;
  for (const auto& [gap, after] : gaps) {
    if (gap > first) ranges.push_back({first, gap - first});
    first = after;
  }
  return ranges;
}

}  // namespace mvd::core
