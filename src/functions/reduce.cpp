// The functions that read.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/threads.h"
#include "functions/functions.h"
#include "functions/operations.h"
#include "functions/selection.h"

namespace mvd::core {
namespace {

const Reducer& find_reducer(std::string_view name) {
  std::vector<std::string_view> known;
  const std::span<const Reducer> all = reducers();
  if (const auto found = std::ranges::find(all, name, &Reducer::name); found != all.end())
    return *found;
  for (const Reducer& reducer : all) known.push_back(reducer.name);
  reject_function(name, known);
}

// Versions only grow, so the words of these bytes' stripes sum to the same after a reading as they
// did, without their holders, before it, only if no writer met it.
class Watch {
 public:
  Watch(const Shard& shard, std::uint64_t offset, std::uint64_t bytes) : stripes_(shard.stripes()) {
    if (stripes_.words == nullptr || bytes == 0) return;
    first_ = shard.layout().position_of(offset).block;
    end_ = shard.layout().position_of(offset + bytes - 1).block + 1;
    before_ = sum(~kHolderMask);
  }

  [[nodiscard]] bool was_stable() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return sum(~std::uint64_t{0}) == before_;
  }

 private:
  [[nodiscard]] std::uint64_t sum(std::uint64_t mask) const {
    const Stripe* const words = stripes_.words;
    const std::uint64_t stripe_mask = stripes_.mask;
    std::uint64_t total = 0;
    if (end_ - first_ > stripe_mask / 4) {  // then all of them, in order, take less time
#pragma GCC unroll 8
      for (std::uint64_t stripe = 0; stripe <= stripe_mask; ++stripe)
        total += words[stripe].load(std::memory_order_acquire) & mask;
      return total;
    }
    for (std::uint64_t block = first_, end = end_; block < end; ++block)
      total += words[stripe_of(block, stripe_mask)].load(std::memory_order_acquire) & mask;
    return total;
  }

  const Stripes& stripes_;
  std::uint64_t first_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t before_ = 0;
};

class Reduction {
 public:
  Reduction(const Shard& shard, const Reducer& reducer, const Caller& caller)
      : shard_(shard),
        reducer_(reducer),
        fold_(reducer.folds[shard.spec().type]),
        caller_(caller) {}

  [[nodiscard]] Partial merge(Partial a, Partial b) const {
    if (reducer_.merge == Merge::kSum) return a + b;
    return reducer_.merge == Merge::kMax ? merged<Merge::kMax>(a, b) : merged<Merge::kMin>(a, b);
  }

  [[nodiscard]] double finish(Partial total) const {
    return static_cast<double>(reducer_.takes_root ? std::sqrt(total) : total);
  }

  // Of the table's bytes from `x` on, paired with those from `y` on. They are read where they are:
  // under one watch, which costs a third less, until that has met a writer.
  [[nodiscard]] Partial of_bytes(std::uint64_t x, std::uint64_t y, std::uint64_t bytes) const {
    const std::byte* const data = shard_.stripes().data;
    const auto in_place = [&](std::uint64_t at_x, std::uint64_t at_y, std::uint64_t some) {
      return of_tile(at_x, data + at_x, data + at_y, some);
    };
    if (!met_writer_) {
      const auto whole =
          if_undisturbed(x, y, bytes, [&] { return by_tiles(x, y, bytes, in_place); });
      if (whole) return *whole;
      met_writer_ = true;
    }
    return by_tiles(x, y, bytes, [&](std::uint64_t at_x, std::uint64_t at_y, std::uint64_t some) {
      const auto tile =
          if_undisturbed(at_x, at_y, some, [&] { return in_place(at_x, at_y, some); });
      return tile ? *tile : of_copies(at_x, at_y, some);
    });
  }

  // Of each pair of rows.
  void of_rows(const mvd_rows& xs, const mvd_rows& ys, std::span<Partial> results) const {
    const std::uint64_t bytes = shard_.layout().row_bytes;
    if (shard_.layout().blocks_per_row > 1) {
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i] = of_bytes(id_at(xs, i) * bytes, id_at(ys, i) * bytes, bytes);
      return;
    }
    // Get fetches rows ahead, and knows keys.
    const auto copy_of = [&](const mvd_rows& rows) {
      Buffer<std::byte> copy(rows.count * bytes);
      shard_.run(
          {Verb::kGet, rows, shard_.spec().type, copy.data(), rows.count * shard_.spec().cols},
          caller_);
      return copy;
    };
    const Buffer<std::byte> x = copy_of(xs);
    const Buffer<std::byte> y = reducer_.is_paired ? copy_of(ys) : Buffer<std::byte>();
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] =
          of_spans(&x[i * bytes], &(id_at(xs, i) == id_at(ys, i) ? x : y)[i * bytes], bytes);
  }

 private:
  template <class Read>
  Partial by_tiles(std::uint64_t x, std::uint64_t y, std::uint64_t bytes, const Read& read) const {
    Partial total = reducer_.of_nothing;
    for (std::uint64_t at = x, end = 0; at < x + bytes; at = end) {
      end = cut_after(shard_.layout(), at, x + bytes, 4 * kTileBytes);
      total = merge(total, read(at, y + (at - x), end - at));
    }
    return total;
  }

  template <class Read>
  std::optional<Partial> if_undisturbed(std::uint64_t x, std::uint64_t y, std::uint64_t bytes,
                                        const Read& read) const {
    const Watch over_x(shard_, x, bytes);
    const Watch over_y(shard_, y, x != y ? bytes : 0);
    const Partial result = read();
    return over_x.was_stable() && over_y.was_stable() ? std::optional(result) : std::nullopt;
  }

  [[nodiscard]] Partial of_spans(const std::byte* x, const std::byte* y, std::size_t bytes) const {
    return fold_(x, y, bytes / element_bytes(shard_.spec().type));
  }

  // Its first bytes go apart, so that the rest is aligned: a kernel that prefetches the odd cache
  // lines takes half as long again.
  [[nodiscard]] Partial of_tile(std::uint64_t offset, const std::byte* x, const std::byte* y,
                                std::size_t bytes) const {
    const std::size_t head = std::min(-offset % 256, bytes);
    const Partial rest = of_spans(x + head, y + head, bytes - head);
    return head > 0 ? merge(of_spans(x, y, head), rest) : rest;
  }

  [[nodiscard]] Partial of_copies(std::uint64_t x, std::uint64_t y, std::uint64_t bytes) const {
    const Buffer<std::byte> copies(2 * bytes);
    shard_.get_bytes(x, bytes, copies.data(), caller_);
    if (x != y) shard_.get_bytes(y, bytes, &copies[bytes], caller_);
    return of_tile(x, copies.data(), &copies[x != y ? bytes : 0], bytes);
  }

  const Shard& shard_;
  const Reducer& reducer_;
  const Reducer::Fold fold_;
  const Caller& caller_;
  mutable std::atomic<bool> met_writer_ = false;
};

std::uint64_t rows_at_once(const Shard& shard) {
  constexpr std::uint64_t kMostRows = 1024;
  return std::clamp<std::uint64_t>(4 * kTileBytes / shard.layout().row_bytes, 1, kMostRows);
}

}  // namespace

// Split into parts, run on each, and merge in order.
void reduce_rows(const Shard& shard, std::string_view function, const mvd_rows& rows,
                 const mvd_rows* others, std::span<double> results, const Caller& caller,
                 unsigned threads) {
  const Reducer& reducer = find_reducer(function);
  if (reducer.is_paired != (others != nullptr)) {
    fail(MVD_INVALID, "'{}' takes {}", function,
         reducer.is_paired ? "two selections of rows" : "one selection of rows");
  }
  const Selection xs(shard, rows, caller);
  const Selection ys = others != nullptr ? Selection(shard, *others, caller) : xs;
  xs.check_pairs_with(ys, shard);
  const bool is_total = results.size() == 1;
  if (!is_total && results.size() != xs.count()) {
    fail(MVD_INVALID,
         "table '{}': there is room for {} results, and not for one, or one for each of {} rows",
         shard.name(), results.size(), xs.count());
  }

  const Reduction reduction(shard, reducer, caller);
  const std::uint64_t row_bytes = shard.layout().row_bytes;
  if (xs.count() * row_bytes < kParallelBytes) threads = 1;
  std::vector<Partial> parts;
  if (is_total && xs.is_contiguous() && ys.is_contiguous()) {
    const std::vector edges =
        part_edges(shard.layout(), xs[0] * row_bytes, (xs[0] + xs.count()) * row_bytes);
    parts.resize(edges.size() - 1);
    run_parts(parts.size(), threads, [&](std::size_t part) {
      parts[part] = reduction.of_bytes(edges[part], edges[part] - edges[0] + ys[0] * row_bytes,
                                       edges[part + 1] - edges[part]);
    });
  } else {
    const std::uint64_t step = rows_at_once(shard);
    parts.resize((xs.count() + step - 1) / step, reducer.of_nothing);
    run_parts(parts.size(), threads, [&](std::size_t part) {
      const std::uint64_t first = part * step;
      std::vector<Partial> each(std::min(step, xs.count() - first));
      reduction.of_rows(xs.slice(first, each.size()), ys.slice(first, each.size()), each);
      Partial total = reducer.of_nothing;
      for (std::size_t i = 0; i < each.size(); ++i) {
        total = reduction.merge(total, each[i]);
        if (!is_total) results[first + i] = reduction.finish(each[i]);
      }
      parts[part] = total;
    });
  }
  Partial total = reducer.of_nothing;
  for (const Partial part : parts) total = reduction.merge(total, part);
  if (is_total) results[0] = reduction.finish(total);
}

void get_columns(const Shard& shard, const Call& call, const mvd_rows& columns,
                 const Caller& caller) {
  const Selection rows(shard, call.rows, caller);
  const mvd_rows chosen = checked_columns(shard, columns);
  shard.check_buffer(call, shard.spec().type, rows.count(), chosen.count);
  for (std::uint64_t i = 0; i < rows.count() && chosen.count > 0; ++i)
    read_columns(shard, rows[i], chosen, call.values + i * chosen.count * element_bytes(call.type),
                 caller);
}

void visit_rows(const Shard& shard, const mvd_rows& rows, mvd_type type, const RowReader& reader,
                const Caller& caller) {
  shard.check_type(type);
  const Selection chosen(shard, rows, caller);
  const std::uint64_t step = std::min(rows_at_once(shard), chosen.count());
  const Buffer<std::byte> copies(step * shard.layout().row_bytes);
  std::vector<std::uint64_t> ids;
  for (std::uint64_t first = 0; first < chosen.count(); first += step) {
    ids.resize(std::min(step, chosen.count() - first));
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = chosen[first + i];
    shard.run({Verb::kGet, chosen.slice(first, ids.size()), type, copies.data(),
               ids.size() * shard.spec().cols},
              caller);
    reader(ids, copies.data());
  }
}

}  // namespace mvd::core
