// The functions that read.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/threads.h"
#include "ops/functions/functions.h"
#include "ops/functions/kernels.h"
#include "ops/functions/selection.h"

namespace mvd::core {
namespace {

class Reduction {
 public:
  Reduction(const Shard& shard, const Reducer& reducer, const Caller& caller)
      : shard_(shard),
        reducer_(reducer),
        fold_(reducer.folds[shard.spec().type]),
        caller_(caller) {}

  [[nodiscard]] Partial merge(Partial a, Partial b) const { return reducer_.merged(a, b); }

  [[nodiscard]] Partial merge(std::span<const Partial> parts) const {
    Partial total = reducer_.of_nothing;
    for (const Partial part : parts) total = merge(total, part);
    return total;
  }

  [[nodiscard]] double finish(Partial total) const { return reducer_.finished(total); }

  // Of the table's bytes from `x` on, paired with those from `y` on. They are read where they are:
  // under one watch, which costs a third less, until that has met a writer.
  [[nodiscard]] Partial of_bytes(std::uint64_t x, std::uint64_t y, std::uint64_t bytes) const {
    if (!met_writer_) {
      if (const std::optional<Partial> whole = if_undisturbed(x, y, bytes)) return *whole;
      met_writer_ = true;
    }
    return by_tiles(x, bytes, [&](std::uint64_t done, std::uint64_t some) {
      const std::optional<Partial> tile = if_undisturbed(x + done, y + done, some);
      return tile ? *tile : of_copies(x + done, y + done, some);
    });
  }

  // Merges read(begin, bytes) of the parts of those bytes, in order.
  template <class Read>
  Partial by_parts(std::uint64_t begin, std::uint64_t bytes, unsigned threads,
                   const Read& read) const {
    const std::vector edges = part_edges(shard_.layout(), begin, begin + bytes);
    return merge_parts(
        edges.size() - 1, bytes >= kParallelBytes ? threads : 1,
        [&](std::size_t part) { return read(edges[part], edges[part + 1] - edges[part]); });
  }

  template <class Run>
  Partial merge_parts(std::size_t count, unsigned threads, const Run& run) const {
    std::vector<Partial> parts(count);
    run_parts(count, threads, [&](std::size_t part) { parts[part] = run(part); });
    return merge(parts);
  }

  // Of a whole keyed table, read where it is; unless keys have left gaps, or a writer is met.
  [[nodiscard]] std::optional<Partial> of_packed_keys(unsigned threads) const {
    std::vector<Partial> runs;
    const auto fold = [&](const std::byte* values, std::uint64_t all) {
      runs.push_back(by_parts(0, all, threads, [&](std::uint64_t at, std::uint64_t bytes) {
        return of_values(at, values + at, values + at, bytes);
      }));
    };
    return shard_.try_read_keyed(fold) ? std::optional(merge(runs)) : std::nullopt;
  }

  // Of each pair of rows. If it `skips`, a key that is not there comes to nothing.
  void of_rows(const mvd_rows& xs, const mvd_rows& ys, bool skips,
               std::span<Partial> results) const {
    const std::uint64_t bytes = shard_.layout().row_bytes;
    if (shard_.layout().blocks_per_row > 1) {
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i] = of_bytes(id_at(xs, i) * bytes, id_at(ys, i) * bytes, bytes);
      return;
    }
    const RowCopies x(shard_, xs, caller_);
    const RowCopies y(shard_, reducer_.is_paired ? ys : mvd_range(0, 0), caller_);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = skips && x.is_absent(i)
                       ? reducer_.of_nothing
                       : of_spans(x[i], (id_at(xs, i) == id_at(ys, i) ? x : y)[i], bytes);
    }
  }

 private:
  // Merges read(bytes before the tile, its bytes).
  template <class Read>
  Partial by_tiles(std::uint64_t offset, std::uint64_t bytes, const Read& read) const {
    Partial total = reducer_.of_nothing;
    for (std::uint64_t at = offset, end = 0; at < offset + bytes; at = end) {
      end = cut_after(shard_.layout(), at, offset + bytes, 4 * kTileBytes);
      total = merge(total, read(at - offset, end - at));
    }
    return total;
  }

  // `x` has the table's values from that offset on.
  [[nodiscard]] Partial of_values(std::uint64_t offset, const std::byte* x, const std::byte* y,
                                  std::uint64_t bytes) const {
    return by_tiles(offset, bytes, [&](std::uint64_t done, std::uint64_t some) {
      return of_tile(offset + done, x + done, y + done, some);
    });
  }

  [[nodiscard]] std::optional<Partial> if_undisturbed(std::uint64_t x, std::uint64_t y,
                                                      std::uint64_t bytes) const {
    Partial result = 0;
    bool is_y_stable = false;
    const bool is_x_stable = shard_.try_read({x, x + bytes}, [&](const std::byte* xs) {
      is_y_stable = shard_.try_read({y, x != y ? y + bytes : y}, [&](const std::byte* ys) {
        result = of_values(x, xs, ys, bytes);
      });
    });
    return is_x_stable && is_y_stable ? std::optional(result) : std::nullopt;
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
    shard_.get(Run{x, x + bytes}, copies.data(), caller_);
    if (x != y) shard_.get(Run{y, y + bytes}, &copies[bytes], caller_);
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

bool is_all_twice(const mvd_rows& rows, const mvd_rows* others) {
  return rows.form == MVD_ROWS_ALL && (others == nullptr || others->form == MVD_ROWS_ALL);
}

// A function of one row has each paired with itself.
struct RowPairs {
  RowPairs(const Shard& shard, const mvd_rows& rows, const mvd_rows* others, const Caller& caller)
      : xs(shard, rows, caller),
        ys(others == nullptr || is_all_twice(rows, others) ? xs
                                                           : Selection(shard, *others, caller)) {
    xs.check_pairs_with(ys, shard);
  }

  // Returns the total, and stores each pair's result unless there is no room.
  [[nodiscard]] Partial reduce(const Shard& shard, const Reduction& reduction,
                               std::span<double> results, unsigned threads) const {
    const std::uint64_t step = rows_at_once(shard);
    if (xs.count() * shard.layout().row_bytes < kParallelBytes) threads = 1;
    return reduction.merge_parts((xs.count() + step - 1) / step, threads, [&](std::size_t part) {
      const std::uint64_t first = part * step;
      std::vector<Partial> each(std::min(step, xs.count() - first));
      reduction.of_rows(xs.slice(first, each.size()), ys.slice(first, each.size()), xs.is_listing(),
                        each);
      for (std::size_t i = 0; i < each.size() && !results.empty(); ++i)
        results[first + i] = reduction.finish(each[i]);
      return reduction.merge(each);
    });
  }

  Selection xs;
  Selection ys;
};

}  // namespace

const Reducer& checked_reducer(std::string_view function, const mvd_rows* others) {
  const Reducer& reducer = find_function(reducers(), function);
  if (reducer.is_paired != (others != nullptr))
    fail(MVD_INVALID, "'{}' takes {}", function,
         reducer.is_paired ? "two selections of rows" : "one selection of rows");
  return reducer;
}

double reduce_rows(const Shard& shard, std::string_view function, const mvd_rows& rows,
                   const mvd_rows* others, const Caller& caller, unsigned threads) {
  const Reduction reduction(shard, checked_reducer(function, others), caller);
  if (shard.is_keyed() && is_all_twice(rows, others)) {
    if (const std::optional<Partial> total = reduction.of_packed_keys(threads))
      return reduction.finish(*total);
  }
  const RowPairs pairs(shard, rows, others, caller);
  if (!pairs.xs.is_contiguous() || !pairs.ys.is_contiguous())
    return reduction.finish(pairs.reduce(shard, reduction, {}, threads));
  const std::uint64_t row_bytes = shard.layout().row_bytes;
  const std::uint64_t x = pairs.xs[0] * row_bytes;
  const std::uint64_t y = pairs.ys[0] * row_bytes;
  return reduction.finish(reduction.by_parts(x, pairs.xs.count() * row_bytes, threads,
                                             [&](std::uint64_t at, std::uint64_t bytes) {
                                               return reduction.of_bytes(at, y + (at - x), bytes);
                                             }));
}

void reduce_each_row(const Shard& shard, std::string_view function, const mvd_rows& rows,
                     const mvd_rows* others, std::span<double> results, const Caller& caller,
                     unsigned threads) {
  const Reduction reduction(shard, checked_reducer(function, others), caller);
  const RowPairs pairs(shard, rows, others, caller);
  pairs.xs.check_results(results.size(), shard);
  static_cast<void>(pairs.reduce(shard, reduction, results, threads));
}

void get_columns(const Shard& shard, const Call& call, const mvd_rows& columns,
                 const Caller& caller) {
  const Selection rows(shard, call.rows, caller);
  const Columns chosen(shard, columns);
  shard.check_buffer(call, shard.spec().type, rows.count(), chosen.count());
  if (call.count == 0) return;
  const auto out = [&](std::uint64_t i) {
    return call.values + i * chosen.count() * element_bytes(call.type);
  };
  constexpr std::uint64_t kShortRowBytes =
      1024;  // which a Get brings whole in the time of one miss
  if (shard.layout().row_bytes > kShortRowBytes) {
    for (std::uint64_t i = 0; i < rows.count(); ++i) chosen.read(rows[i], out(i), caller);
    return;
  }
  for (std::uint64_t first = 0, some = 0; first < rows.count(); first += some) {
    some = std::min(rows_at_once(shard), rows.count() - first);
    const RowCopies copies(shard, rows.slice(first, some), caller);
    for (std::uint64_t i = 0; i < some; ++i) chosen.gather(copies[i], out(first + i));
  }
}

}  // namespace mvd::core
