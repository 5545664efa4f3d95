// Pooled lookup, for each SIMD target.
#include "ops/bags.h"

#include <algorithm>
#include <cmath>

#include "base/scratch.h"
#include "base/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pool_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "simd/spans-inl.h"
#include "store/codec-inl.h"
#include "store/read-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// Some consecutive bags of a call.
struct Share {
  const Shard& shard;
  const Bags& bags;
  std::size_t first;
  std::size_t end;
  std::byte* out;  // of the call's first bag
  const Caller& caller;
  // The low bit: into L2, where else rows go into L1 and pass the other caches by. The next: twice
  // as far ahead. Or it is Distances::kBurstPlan.
  unsigned plan = 0;
};

// A NaN wins, as it would spoil a sum.
template <class T>
HWY_INLINE void keep_largest(const T* row, std::int64_t position, std::size_t cols, T* best,
                             std::int64_t* winners) {
  if (winners != nullptr) {
#pragma omp simd
    for (std::size_t c = 0; c < cols; ++c)
      winners[c] = row[c] <= best[c] || std::isnan(best[c]) ? winners[c] : position;
  }
#pragma omp simd
  for (std::size_t c = 0; c < cols; ++c)
    best[c] = row[c] <= best[c] || std::isnan(best[c]) ? best[c] : row[c];
}

// The way for any table and pooling: get some rows, then pool the copies.
template <class T>
HWY_NOINLINE void pool_copies(const Share& share) {
  constexpr std::size_t kCopiedBytes = 128 << 10;  // stays in the L2 cache
  const Bags& bags = share.bags;
  const std::size_t cols = share.shard.spec().cols;
  const std::size_t last = bags.offsets[share.end];
  const std::size_t at_once = std::max<std::size_t>(1, kCopiedBytes / sizeof(T) / cols);
  thread_local Scratch<T> scratch;
  T* const copies = scratch.take(at_once * cols).data();
  const LongSpan<T> span(cols);

  std::size_t copied = bags.offsets[share.first];
  const T* row = copies;
  for (std::size_t bag = share.first; bag < share.end; ++bag) {
    T* const out = reinterpret_cast<T*>(share.out) + bag * bags.stride_for(cols);
    std::int64_t* const winners = bags.winners != nullptr ? bags.winners + bag * cols : nullptr;
    span.start(out);
    if (winners != nullptr) std::fill_n(winners, cols, -1);
    for (std::size_t entry = bags.offsets[bag]; entry < bags.offsets[bag + 1];
         ++entry, row += cols) {
      if (entry == copied) {
        const Ids ids = bags.ids.slice(entry, std::min(at_once, last - entry));
        share.shard.get(ids, reinterpret_cast<std::byte*>(copies), share.caller);
        copied += ids.count;
        row = copies;
      }
      const auto position = static_cast<std::int64_t>(bags.position(entry));
      if (bags.pooling != MVD_POOL_MAX) {
        span.accumulate(bags.weight<T>(entry), row, out);
      } else if (entry > bags.offsets[bag]) {
        keep_largest(row, position, cols, out, winners);
      } else {
        span.copy(row, out);
        if (winners != nullptr) std::fill_n(winners, cols, position);
      }
    }
  }
}

template <class Span, class Stored>
HWY_INLINE auto reader_of(const Store& store) {
  constexpr std::size_t kBytes = std::is_floating_point_v<Stored> ? Span::kFixedBytes : 0;
  return Reader<Access::kLocked, kBytes>(RowMap<kBytes>(store));
}

template <class Span>
HWY_INLINE std::size_t cols_of(const Store& store) {
  return Span::kFixedBytes != 0 ? Span::kFixedBytes / sizeof(typename Span::Lane)
                                : store.spec().cols;
}

template <class Span, class Stored>
HWY_INLINE RowFetcher fetcher_of(const Store& store) {
  return RowFetcher(cols_of<Span>(store) * sizeof(Stored) +
                    (sizeof(Stored) == 1 ? sizeof(float) : 0));
}

// Asks for the first lines of rows, a burst at a time.
struct FirstLines {
  // `id` is of the row that is added next.
  template <class Rows>
  HWY_INLINE void fetch(const Rows& rows, const std::byte* id) {
    if (unasked - id > static_cast<std::ptrdiff_t>(burst.lead * step)) return;
    for (std::size_t left = burst.rows; left > 0 && unasked < end; --left, unasked += step)
      rows.template fetch<Intent::kLater>({Ids::low_half(unasked)}, RowFetcher(1));
  }

  const std::byte* unasked;
  const std::byte* end;
  std::size_t step;
  Bursts burst;
};

// Adds rows up straight from the table. A bag that met a writer is done again from copies.
template <class Span, class Stored>
void sum_in_place(const Share& share) {
  using T = typename Span::Lane;
  // Copies, because every store to the result could alias the originals.
  const Bags bags = share.bags;
  const auto rows = reader_of<Span, Stored>(share.shard);
  const std::size_t cols = cols_of<Span>(share.shard);
  const RowFetcher fetcher = fetcher_of<Span, Stored>(share.shard);
  static constexpr T kOne = 1;
  constexpr std::size_t kResultsAhead = 8;
  const std::size_t weight_step = bags.weights != nullptr ? 1 : 0;
  // The fewer instructions and branches a row takes, the more rows' misses overlap.
  const std::size_t entry = bags.offsets[share.first];
  const std::size_t last = bags.offsets[share.end];
  const std::size_t step = bags.ids.stride();
  const auto* id = static_cast<const std::byte*>(bags.ids.data) + entry * step;
  const T* weight = bags.weights != nullptr ? static_cast<const T*>(bags.weights) + entry : &kOne;
  const bool once = share.plan % 2 == 0;
  const bool is_in_bursts = share.plan == Distances::kBurstPlan;
  const Bursts burst = bursts(fetcher.bytes(), 1, last - entry, Bursts::kFirstLines);
  const std::size_t ahead =
      is_in_bursts
          ? burst.near
          : distances(fetcher.bytes(), last - entry, Distances::kUsualPlan + share.plan / 2).far;
  const std::byte* const last_to_fetch = id + (last - entry - ahead) * step;
  const std::size_t stride = bags.stride_for(cols);
  // Then the hardware does not follow the results, and other tables have evicted the stripes.
  const bool is_one_of_many = stride != cols;
  const auto fetch = [&](const std::byte* later) MVD_INLINE_LAMBDA {
    const Row row{Ids::low_half(later)};
    if (is_one_of_many) rows.template fetch_lock<Intent::kRead>(rows.stripe_of(row));
    once ? rows.template fetch<Intent::kOnce>(row, fetcher)
         : rows.template fetch<Intent::kLater>(row, fetcher);
  };
  for (std::size_t i = 0; i < ahead; ++i) fetch(id + i * step);
  FirstLines first_lines{id + ahead * step, id + (last - entry) * step, step, burst};
  for (std::size_t bag = share.first; bag < share.end; ++bag) {
    T* const out = reinterpret_cast<T*>(share.out) + bag * stride;
    if (is_one_of_many && bag + kResultsAhead < share.end)
      RowFetcher(cols * sizeof(T))
          .fetch<Intent::kWrite>(reinterpret_cast<std::byte*>(out + kResultsAhead * stride));
    Span span(cols);
    span.start(out);
    std::uint64_t changed = 0;
    const auto add_row = [&]() MVD_INLINE_LAMBDA {
      changed |= rows.try_read(Row{Ids::low_half(id)}, [&](const std::byte* row) MVD_INLINE_LAMBDA {
        const auto* const stored = reinterpret_cast<const Stored*>(row);
        span.accumulate(scaled(*weight, stored, cols), stored, out);
      });
      id += step;
      weight += weight_step;
    };
    const std::byte* const end = id + (bags.offsets[bag + 1] - bags.offsets[bag]) * step;
    const std::byte* const stop = std::min(end, last_to_fetch);
    while (is_in_bursts && id < stop) {
      first_lines.fetch(rows, id);
      const Row soon{Ids::low_half(id + ahead * step)};
      rows.template fetch<Intent::kRead>(soon, fetcher);
      rows.template fetch_lock<Intent::kRead>(rows.stripe_of(soon));
      add_row();
    }
    while (id < stop) {
      fetch(id + ahead * step);
      add_row();
    }
    while (id < end) add_row();
    span.finish(out);
    if (changed != 0) [[unlikely]]
      pool_copies<T>({share.shard, share.bags, bag, bag + 1, share.out, share.caller});
  }
}

// The same for bags whose keys have all been found.
template <class Span, class Stored>
void sum_located(const Share& share, const Ids& keys, const Locations& locations) {
  using T = typename Span::Lane;
  const Bags bags = share.bags;
  const auto rows = reader_of<Span, Stored>(share.shard);
  const std::size_t cols = cols_of<Span>(share.shard);
  const RowFetcher fetcher = fetcher_of<Span, Stored>(share.shard);
  const std::size_t first = bags.offsets[share.first];
  const std::size_t ahead = distances(fetcher.bytes(), keys.count).far;
  for (std::size_t i = 0; i < ahead; ++i)
    rows.template fetch<Intent::kLater>({locations.rows[i]}, fetcher);
  for (std::size_t bag = share.first, i = 0; bag < share.end; ++bag) {
    T* const out = reinterpret_cast<T*>(share.out) + bag * bags.stride_for(cols);
    Span span(cols);
    span.start(out);
    std::uint64_t changed = 0;
    for (const std::size_t end = bags.offsets[bag + 1] - first; i < end; ++i) {
      if (i + ahead < keys.count)
        rows.template fetch<Intent::kLater>({locations.rows[i + ahead]}, fetcher);
      changed |= rows.try_read(locations.at(i, keys), [&](const std::byte* row) MVD_INLINE_LAMBDA {
        const auto* const stored = reinterpret_cast<const Stored*>(row);
        span.accumulate(scaled(bags.weight<T>(first + i), stored, cols), stored, out);
      });
    }
    span.finish(out);
    if (changed != 0) [[unlikely]]
      pool_copies<T>({share.shard, share.bags, bag, bag + 1, share.out, share.caller});
  }
}

template <class Stored>
struct Sums {
  template <class Span>
  struct InPlace {
    static constexpr auto kValue = &sum_in_place<Span, Stored>;
  };
  template <class Span>
  struct OfLocated {
    static constexpr auto kValue = &sum_located<Span, Stored>;
  };
};

// Nobody narrows rows shorter than this, so they get no loops of their own.
constexpr std::size_t kShortestNarrowRow = 16;

template <class T>
auto in_place_loop(const Layout& layout, std::size_t cols) {
  if (!layout.codec.converts()) return for_length<T, Sums<T>::template InPlace>(cols);
  return visit_narrow(layout.codec, [&]<class Stored>(Stored) {
    return for_usual_length<float, Sums<Stored>::template InPlace, kShortestNarrowRow>(cols);
  });
}

template <class T>
auto located_loop(const Layout& layout, std::size_t cols) {
  if (!layout.codec.converts()) return for_usual_length<T, Sums<T>::template OfLocated>(cols);
  return visit_narrow(layout.codec, [&]<class Stored>(Stored) {
    return for_usual_length<float, Sums<Stored>::template OfLocated, kShortestNarrowRow>(cols);
  });
}

// As many bags at a time as one lookup takes.
template <class T>
void sum_keys(const Share& share) {
  const auto& offsets = share.bags.offsets;
  const auto sum = located_loop<T>(share.shard.layout(), share.shard.spec().cols);
  for (std::size_t first = share.first, end = 0; first < share.end; first = end) {
    for (end = first + 1; end < share.end && offsets[end + 1] - offsets[first] <= Locations::kMost;)
      ++end;
    const Share some = {share.shard, share.bags, first, end, share.out, share.caller};
    const Ids keys = share.bags.ids.slice(offsets[first], offsets[end] - offsets[first]);
    if (keys.count == 0 || keys.count > Locations::kMost) {
      pool_copies<T>(some);
      continue;
    }
    const auto sum_if_found = [&](std::size_t /*first*/, const Ids& /*same*/,
                                  const Locations& found) {
      const std::span words = std::span(found.words).first(keys.count);
      std::ranges::count(words, Located::kUnknown) == 0 ? sum(some, keys, found)
                                                        : pool_copies<T>(some);
    };
    share.shard.index()->locate(keys, Intent::kRead, sum_if_found);
  }
}

template <class T>
void pool_share(Share share) {
  const std::size_t cols = share.shard.spec().cols;
  const bool in_place = share.bags.pooling != MVD_POOL_MAX &&
                        share.shard.layout().blocks_per_row == 1 &&
                        share.shard.spec().rows >> 32 == 0;
  if (in_place && share.shard.is_keyed()) {
    sum_keys<T>(share);
  } else if (in_place) {
    const std::size_t rows = share.bags.offsets[share.end] - share.bags.offsets[share.first];
    share.shard.pool_tuner().run(rows, [&](unsigned plan) {
      share.plan = plan;
      in_place_loop<T>(share.shard.layout(), cols)(share);
    });
  } else {
    pool_copies<T>(share);
  }
  for (std::size_t bag = share.first; share.bags.pooling == MVD_POOL_MEAN && bag < share.end;
       ++bag) {
    const auto count =
        static_cast<T>(std::max(share.bags.offsets[bag + 1] - share.bags.offsets[bag], 1U));
    T* const out = reinterpret_cast<T*>(share.out) + bag * share.bags.stride_for(cols);
#pragma omp simd
    for (std::size_t c = 0; c < cols; ++c) out[c] /= count;
  }
}

}  // namespace

void pool_on_target(const Shard& shard, const Bags& bags, std::size_t first, std::size_t end,
                    std::byte* out, const Caller& caller) {
  visit_floating(shard.spec().type, [&]<class T>(T) {
    pool_share<T>({shard, bags, first, end, out, caller});
  });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(pool_on_target);

void pool(const Shard& shard, const Bags& bags, std::byte* out, const Caller& caller,
          unsigned threads) {
  shard.count(Verb::kGet, bags.ids.count, caller);
  // Parts have equal numbers of ids and not of bags, whose sizes may differ widely.
  const std::size_t step = std::max<std::size_t>(1, kPartBytes / shard.layout().row_bytes);
  const std::size_t parts = threads < 2 ? 1 : bags.ids.count / step + 1;
  const auto edge = [&](std::size_t part) -> std::size_t {
    if (part == parts) return bags.count();
    return std::ranges::lower_bound(bags.offsets, part * step) - bags.offsets.begin();
  };
  const auto pool_part = [&](std::size_t part) {
    HWY_DYNAMIC_DISPATCH(pool_on_target)(shard, bags, edge(part), edge(part + 1), out, caller);
  };
  run_parts(parts, threads, std::cref(pool_part));
}

}  // namespace mvd::core
#endif
