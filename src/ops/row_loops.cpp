#include "ops/row_loops.h"

#include <tuple>
#include <utility>

#include "ops/merged_add.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/row_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/row_kernels-inl.h"
#include "store/read-inl.h"
#include "store/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// Gets, sets or adds one row after another.
template <Verb kVerb, class Span, Access kAccess>
class Mover {
 public:
  HWY_INLINE Mover(const RowMap<Span::kFixedBytes>& rows, const Caller& caller)
      : updater_(rows, caller, rounding_of(kVerb)) {}

  HWY_INLINE void move(Row row, std::byte* values) {
    updater_.update(row, OnlyValues(), WriteKernel<kVerb, Span>(updater_.row_bytes(), values));
  }

 private:
  Updater<kAccess, Span::kFixedBytes> updater_;
};

template <class Span, Access kAccess>
class Mover<Verb::kGet, Span, kAccess> {
 public:
  HWY_INLINE Mover(const RowMap<Span::kFixedBytes>& rows, const Caller& caller)
      : reader_(rows), caller_(caller) {}

  HWY_INLINE void move(Row row, std::byte* values) const {
    reader_.read(row, caller_, GetKernel<Span>(reader_.row_bytes(), values));
  }

 private:
  const Reader<kAccess, Span::kFixedBytes> reader_;
  const Caller& caller_;
};

constexpr unsigned distance_plan(unsigned plan) {
  return plan >= Distances::kPlans ? Distances::kUsualPlan : plan;
}

// Calls move(position) for each id. So many have been `asked` for already.
template <class FetchFar, class FetchNear, class Move>
HWY_INLINE void in_bursts(const Ids& ids, const Bursts& burst, std::size_t asked,
                          const FetchFar& fetch_far, const FetchNear& fetch_near,
                          const Move& move) {
  for (std::size_t i = 0; i < ids.count; ++i) {
    if (asked <= i + burst.lead) {
      for (const std::size_t end = std::min(ids.count, asked + burst.rows); asked < end; ++asked)
        fetch_far({ids[asked]}, burst.fetcher);
    }
    if (burst.near > 0 && i + burst.near < ids.count) fetch_near({ids[i + burst.near]});
    move(i);
  }
}

template <Verb kVerb, class Span, Access kAccess>
void move_batch(const Store& store, const Batch& batch, const Caller& caller) {
  constexpr bool kWrite = kVerb != Verb::kGet;
  // Copies, because every store to a row could alias the originals.
  const Ids ids = batch.ids;
  const std::size_t* const positions = batch.positions;
  std::byte* const values = batch.values;
  const RowMap<Span::kFixedBytes> rows(store);
  const std::size_t row_bytes = rows.row_bytes();
  const RowFetcher fetcher(rows.stride());
  const auto fetch_far = [&](Row row, const RowFetcher& lines) MVD_INLINE_LAMBDA {
    rows.template fetch<Intent::kLater>(row, lines);
    if constexpr (kWrite && kIsNarrow<Span>) rows.template fetch_roundings<Intent::kLater>(row);
    if constexpr (kAccess != Access::kHogwild && !kWrite)
      rows.template fetch_lock<Intent::kRead>(rows.stripe_of(row));
  };
  const auto fetch_near = [&](Row row) MVD_INLINE_LAMBDA {
    rows.template fetch<(kWrite ? Intent::kWrite : Intent::kRead)>(row, fetcher);
    if constexpr (kAccess != Access::kHogwild && kWrite)
      rows.template fetch_lock<Intent::kWrite>(rows.stripe_of(row));
  };
  const bool asks_twice = kWrite && batch.plan != Distances::kFarOnlyPlan;
  const Distances distance = distances(fetcher.bytes(), ids.count, distance_plan(batch.plan));
  const std::size_t ahead = distance.far;
  const std::size_t near = distance.near;

  // The usual case has loops without branches, which are a sixth faster: the fewer instructions a
  // row takes, the more rows' misses overlap, also with those of the next call.
  const bool is_in_bursts = batch.plan == Distances::kBurstPlan;
  if (positions == nullptr && !is_in_bursts && store.spec().rows >> 32 == 0) [[likely]] {
    const std::size_t step = ids.stride();
    const auto* next = static_cast<const std::byte*>(ids.data);
    for (const std::byte *id = next, *end = next + ahead * step; id != end; id += step)
      fetch_far({Ids::low_half(id)}, fetcher);
    for (const std::byte *id = next, *end = next + near * step; asks_twice && id != end; id += step)
      fetch_near({Ids::low_half(id)});
    Mover<kVerb, Span, kAccess> mover(rows, caller);
    std::byte* at = values;
    const auto move_until = [&](std::size_t left, const auto& fetch) MVD_INLINE_LAMBDA {
      for (std::byte* const end = values + (ids.count - left) * row_bytes; at != end;
           at += row_bytes, next += step) {
        fetch();
        mover.move({Ids::low_half(next)}, at);
      }
    };
    const auto fetch_next = [&]() MVD_INLINE_LAMBDA {
      fetch_near({Ids::low_half(next + near * step)});
    };
    const auto fetch_later = [&]() MVD_INLINE_LAMBDA {
      fetch_far({Ids::low_half(next + ahead * step)}, fetcher);
    };
    if (asks_twice) {
      move_until(ahead, [&]() MVD_INLINE_LAMBDA {
        fetch_later();
        fetch_next();
      });
      move_until(near, fetch_next);
    } else {
      move_until(ahead, fetch_later);
    }
    return move_until(0, []() MVD_INLINE_LAMBDA {});
  }
  const Bursts burst = is_in_bursts ? bursts(rows.stride(), 1, ids.count, Bursts::kFirstLines)
                                    : Bursts{fetcher, 1, ahead, asks_twice ? near : 0};
  const std::size_t asked = is_in_bursts ? burst.near : ahead;
  for (std::size_t i = 0; i < asked; ++i) fetch_far({ids[i]}, fetcher);
  Mover<kVerb, Span, kAccess> mover(rows, caller);
  in_bursts(ids, burst, asked, fetch_far, fetch_near, [&](std::size_t i) MVD_INLINE_LAMBDA {
    mover.move({ids[i]}, values + (positions != nullptr ? positions[i] : i) * row_bytes);
  });
}

// The fewer instructions this takes, the more of the following calls' misses overlap with its own.
template <Verb kVerb, class Span, Access kAccess>
mvd_status move_one(const RowPath& path, std::uint64_t id, std::byte* values,
                    ClientId client) noexcept {
  const RowMap<Span::kFixedBytes> rows(*path.store);
  const Row row{id};
  bool is_done = false;
  if constexpr (kVerb == Verb::kGet) {
    is_done = Reader<kAccess, Span::kFixedBytes>(rows).try_read(
                  row, GetKernel<Span>(rows.row_bytes(), values)) == 0;
  } else if constexpr (kAccess != Access::kAny) {
    if constexpr (kAccess == Access::kLocked) {  // the locks would hold these loads up
      rows.template fetch<Intent::kWrite>(row, RowFetcher(rows.row_bytes()));
      rows.template fetch_lock<Intent::kWrite>(rows.stripe_of(row));
    }
    is_done = Updater<kAccess, Span::kFixedBytes>::try_update(
        rows, client, row, WriteKernel<kVerb, Span>(rows.row_bytes(), values));
  }
  if (!is_done) [[unlikely]]
    return path.wait_and_move(path, id, values, kVerb);
  return kVerb == Verb::kGet || path.is_current() ? MVD_OK : path.report_stale(path);
}

template <Verb kVerb, class T, Access kAccess>
void move_run(const Store& store, Run run, std::byte* values, bool streams, const Caller& caller) {
  if constexpr (kVerb == Verb::kGet) {
    const auto copy = [=](const std::byte* from, Run some) MVD_INLINE_LAMBDA {
      std::byte* const to = values + (some.begin - run.begin);
      if (!streams) return GetKernel<LongSpan<T>>(some.bytes(), to)(from);
      copy_streaming(reinterpret_cast<const std::uint32_t*>(from),
                     reinterpret_cast<std::uint32_t*>(to), some.bytes() / sizeof(std::uint32_t));
    };
    Reader<kAccess>(RowMap(store)).read(run, caller, copy);
    if (streams) hwy::FlushStream();
  } else {
    const auto kernel_for = [=](auto is_chunk, std::uint64_t offset,
                                std::size_t bytes) MVD_INLINE_LAMBDA {
      using Span = std::conditional_t<decltype(is_chunk)::value,
                                      ExactSpan<T, kChunkBytes / sizeof(T)>, LongSpan<T>>;
      return WriteKernel<kVerb, Span>(bytes, values + (offset - run.begin));
    };
    Updater<kAccess>(RowMap(store), caller, rounding_of(kVerb))
        .update(run, OnlyValues(), kernel_for);
  }
}

template <Verb kVerb, Access kAccess>
struct BatchLoop {
  template <class Span>
  struct For {
    static constexpr std::pair kValue{&move_batch<kVerb, Span, kAccess>,
                                      &move_one<kVerb, Span, kAccess>};
  };
};

template <Verb kVerb, class T>
void choose(RowLoops& loops, const Spec& spec) {
  constexpr auto kAt = static_cast<std::size_t>(kVerb);
  if (spec.is_narrow()) {
    std::tie(loops.batch[kAt], loops.one[kAt]) = for_narrow<kVerb, BatchLoop>(spec.codec());
    loops.run[kAt] = move_run<kVerb, LaneOf<kVerb, float>, Access::kAny>;
    return;
  }
  const bool is_locked = spec.locking == MVD_LOCKED;
  loops.run[kAt] =
      is_locked ? move_run<kVerb, T, Access::kLocked> : move_run<kVerb, T, Access::kHogwild>;
  // One element is loaded in one piece, so reading it needs no lock.
  std::tie(loops.batch[kAt], loops.one[kAt]) =
      is_locked && (kVerb != Verb::kGet || spec.cols > 1)
          ? for_length<T, BatchLoop<kVerb, Access::kLocked>::template For>(spec.cols)
          : for_length<T, BatchLoop<kVerb, Access::kHogwild>::template For>(spec.cols);
}

}  // namespace

RowLoops loops_for_target(const Spec& spec) {
  RowLoops loops{.target = hwy::TargetName(HWY_TARGET)};
  visit_type(spec.type, [&]<class T>(T) {
    choose<Verb::kGet, LaneOf<Verb::kGet, T>>(loops, spec);
    choose<Verb::kSet, LaneOf<Verb::kSet, T>>(loops, spec);
    choose<Verb::kAdd, LaneOf<Verb::kAdd, T>>(loops, spec);
  });
  return loops;
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(loops_for_target);

RowLoops row_loops_for(const Spec& spec) {
  RowLoops loops = HWY_DYNAMIC_DISPATCH(loops_for_target)(spec);
  if (spec.locking == MVD_LOCKED && !spec.is_narrow()) loops.add_merged = merged_add_for(spec);
  if (spec.kind == MVD_KIND_KEYED || Layout(spec).blocks_per_row > 1) loops.one = {};
  return loops;
}

}  // namespace mvd::core
#endif
