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
  // as far ahead.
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

// Adds rows up straight from the table. A bag that met a writer is done again from copies.
template <class Span>
void sum_in_place(const Share& share) {
  using T = typename Span::Lane;
  // Copies, because every store to the result could alias the originals.
  const Bags bags = share.bags;
  const Reader<Access::kLocked, Span::kFixedBytes> rows(RowMap<Span::kFixedBytes>(share.shard));
  const std::size_t row_bytes = rows.row_bytes();
  const RowFetcher fetcher(row_bytes);
  static constexpr T kOne = 1;
  constexpr std::size_t kResultsAhead = 8;
  const std::size_t weight_step = bags.weights != nullptr ? 1 : 0;

  // The fewer instructions a row takes, the more rows' misses overlap; so the loop has no branch.
  const std::size_t entry = bags.offsets[share.first];
  const std::size_t last = bags.offsets[share.end];
  const std::size_t step = bags.ids.stride();
  const auto* id = static_cast<const std::byte*>(bags.ids.data) + entry * step;
  const T* weight = bags.weights != nullptr ? static_cast<const T*>(bags.weights) + entry : &kOne;
  const bool once = share.plan % 2 == 0;
  const std::size_t ahead =
      distances(fetcher.bytes(), last - entry, Distances::kUsualPlan + share.plan / 2).far;
  const std::byte* const last_to_fetch = id + (last - entry - ahead) * step;
  const std::size_t stride = bags.stride_for(row_bytes / sizeof(T));
  // Then the hardware does not follow the results, and other tables have evicted the stripes.
  const bool is_one_of_many = stride * sizeof(T) != row_bytes;
  const auto fetch = [&](const std::byte* later) MVD_INLINE_LAMBDA {
    const Row row{Ids::low_half(later)};
    if (is_one_of_many) rows.template fetch_lock<Intent::kRead>(rows.stripe_of(row));
    once ? rows.template fetch<Intent::kOnce>(row, fetcher)
         : rows.template fetch<Intent::kLater>(row, fetcher);
  };
  for (std::size_t i = 0; i < ahead; ++i) fetch(id + i * step);
  for (std::size_t bag = share.first; bag < share.end; ++bag) {
    T* const out = reinterpret_cast<T*>(share.out) + bag * stride;
    if (is_one_of_many && bag + kResultsAhead < share.end)
      fetcher.fetch<Intent::kWrite>(reinterpret_cast<std::byte*>(out + kResultsAhead * stride));
    Span span(row_bytes / sizeof(T));
    span.start(out);
    std::uint64_t changed = 0;
    const auto add_row = [&]() MVD_INLINE_LAMBDA {
      changed |= rows.try_read(Row{Ids::low_half(id)}, [&](const std::byte* row) MVD_INLINE_LAMBDA {
        span.accumulate(*weight, reinterpret_cast<const T*>(row), out);
      });
      id += step;
      weight += weight_step;
    };
    const std::byte* const end = id + (bags.offsets[bag + 1] - bags.offsets[bag]) * step;
    const std::byte* const stop = std::min(end, last_to_fetch);
    while (id < stop) {
      fetch(id + ahead * step);
      add_row();
    }
    while (id < end) add_row();
    span.finish(out);
    if (changed != 0) [[unlikely]] {
      pool_copies<T>({share.shard, share.bags, bag, bag + 1, share.out, share.caller});
    }
  }
}

template <class Span>
struct SumInPlace {
  static constexpr auto kValue = &sum_in_place<Span>;
};

// The same for bags whose keys have all been found.
template <class Span>
void sum_located(const Share& share, const Ids& keys, const Locations& locations) {
  using T = typename Span::Lane;
  const Bags bags = share.bags;
  const Reader<Access::kLocked, Span::kFixedBytes> rows(RowMap<Span::kFixedBytes>(share.shard));
  const std::size_t cols = rows.row_bytes() / sizeof(T);
  const RowFetcher fetcher(rows.row_bytes());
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
        span.accumulate(bags.weight<T>(first + i), reinterpret_cast<const T*>(row), out);
      });
    }
    span.finish(out);
    if (changed != 0) [[unlikely]]
      pool_copies<T>({share.shard, share.bags, bag, bag + 1, share.out, share.caller});
  }
}

template <class Span>
struct SumLocated {
  static constexpr auto kValue = &sum_located<Span>;
};

// As many bags at a time as one lookup takes.
template <class T>
void sum_keys(const Share& share) {
  const auto& offsets = share.bags.offsets;
  const auto sum = for_usual_length<T, SumLocated>(share.shard.spec().cols);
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
  const bool in_place =
      share.bags.pooling != MVD_POOL_MAX && !share.shard.layout().codec.converts() &&
      share.shard.layout().blocks_per_row == 1 && share.shard.spec().rows >> 32 == 0;
  if (in_place && share.shard.is_keyed()) {
    sum_keys<T>(share);
  } else if (in_place) {
    const std::size_t rows = share.bags.offsets[share.end] - share.bags.offsets[share.first];
    share.shard.pool_tuner().run(rows, [&](unsigned plan) {
      share.plan = plan;
      for_length<T, SumInPlace>(cols)(share);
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
