#include "ops/row_loops.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "ops/merged_add.h"
#include "simd/look_ahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/row_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// Measured: further ahead, the requests compete with the hardware's own and cost a tenth.
constexpr std::size_t kRunAheadBytes = 2048;

template <class Span>
HWY_INLINE typename Span::Lane* lanes(std::byte* bytes) {
  return reinterpret_cast<typename Span::Lane*>(bytes);
}

template <Verb kVerb, class Span>
HWY_INLINE void apply(Span& span, std::byte* record, std::byte* values, std::byte* result) {
  if constexpr (kVerb == Verb::kAdd) {
    span.sum(lanes<Span>(record), lanes<Span>(values), lanes<Span>(result));
  } else {
    span.copy(lanes<Span>(values), lanes<Span>(result));
  }
}

// Each of the three classes below moves one record at a time, in its own way.

template <Verb kVerb>
struct Unlocked {
  static constexpr bool kUsesStripes = false;
  HWY_INLINE Unlocked(const Stripes& stripes, const Caller& /*caller*/) : data(stripes.data) {}

  template <class Span>
  HWY_INLINE void move(std::uint64_t /*stripe*/, std::uint64_t offset, std::size_t bytes,
                       std::byte* values) {
    Span span(bytes / sizeof(typename Span::Lane));
    if constexpr (kVerb == Verb::kGet) {
      span.copy(lanes<Span>(data + offset), lanes<Span>(values));
    } else {
      apply<kVerb>(span, data + offset, values, data + offset);
    }
  }

  std::byte* const data;
};

struct Reading {
  static constexpr bool kUsesStripes = true;
  HWY_INLINE Reading(const Stripes& table, const Caller& who)
      : stripes(table), caller(who), words(table.words), data(table.data) {}

  template <class Span>
  HWY_INLINE bool try_move(std::uint64_t stripe, std::uint64_t offset, std::size_t bytes,
                           std::byte* values) {
    Span span(bytes / sizeof(typename Span::Lane));
    const std::uint64_t word = words[stripe].load(std::memory_order_acquire);
    span.copy(lanes<Span>(data + offset), lanes<Span>(values));
    return was_stable(words[stripe], word);
  }

  template <class Span>
  HWY_INLINE void move(std::uint64_t stripe, std::uint64_t offset, std::size_t bytes,
                       std::byte* values) {
    if (!try_move<Span>(stripe, offset, bytes, values)) [[unlikely]]
      stripes.read_contended(stripe, offset, bytes, values, caller);
  }

  const Stripes& stripes;
  const Caller& caller;
  const Stripe* const words;
  std::byte* const data;
};

template <Verb kVerb>
struct Writing {
  static constexpr bool kUsesStripes = true;
  HWY_INLINE Writing(const Stripes& stripes, const Caller& caller)
      : writer(stripes, caller), data(stripes.data) {}
  HWY_INLINE Writing(const Stripes& stripes, const Caller& caller, Writer::Offer offer)
      : writer(stripes, caller, offer), data(stripes.data) {}

  template <class Span>
  HWY_INLINE void move(std::uint64_t stripe, std::uint64_t offset, std::size_t bytes,
                       std::byte* values) {
    writer.lock(stripe);
    write<Span>(offset, bytes, values);
    writer.unlock();
  }

  template <class Span>
  HWY_INLINE bool try_move(std::uint64_t stripe, std::uint64_t offset, std::size_t bytes,
                           std::byte* values) {
    if (!writer.try_lock(stripe)) return false;
    write<Span>(offset, bytes, values);
    writer.unlock();
    return true;
  }

  template <class Span>
  HWY_INLINE void write(std::uint64_t offset, std::size_t bytes, std::byte* values) {
    Span span(bytes / sizeof(typename Span::Lane));
    if constexpr (Span::kFixedBytes == sizeof(typename Span::Lane)) {
      apply<kVerb>(span, data + offset, values, data + offset);  // one store cannot be half done
    } else {
      apply<kVerb>(span, data + offset, values, writer.redo());
      writer.commit(offset, bytes);
      span.repeat(lanes<Span>(writer.redo()), lanes<Span>(data + offset));
      writer.retire();
    }
  }

  Writer writer;
  std::byte* const data;
};

template <Verb kVerb, class Span, class Mover>
void move_batch(const Layout& layout, const Stripes& stripes, const Batch& batch,
                const Caller& caller) {
  constexpr bool kWrite = kVerb != Verb::kGet;
  // Copies, because every store to a row could alias the originals.
  const Ids ids = batch.ids;
  const std::size_t* const positions = batch.positions;
  std::byte* const values = batch.values;
  const std::size_t row_bytes = Span::kFixedBytes != 0 ? Span::kFixedBytes : layout.row_bytes;
  const unsigned shift = Span::kFixedBytes >= kMatrixBlockBytes ? 0 : layout.block_shift;
  const std::uint64_t mask = stripes.mask;
  const Stripe* const words = stripes.words;
  const std::byte* const data = stripes.data;

  const RowFetcher fetcher(row_bytes);
  const auto fetch_far = [&](std::uint64_t id) MVD_INLINE_LAMBDA {
    fetcher.fetch<Intent::kLater>(data + id * row_bytes);
    if constexpr (Mover::kUsesStripes && !kWrite)
      prefetch<Intent::kRead>(words + stripe_of(id >> shift, mask));
  };
  const auto fetch_near = [&](std::uint64_t id) MVD_INLINE_LAMBDA {
    if constexpr (kWrite) {
      fetcher.fetch<Intent::kWrite>(data + id * row_bytes);
      if constexpr (Mover::kUsesStripes)
        prefetch<Intent::kWrite>(words + stripe_of(id >> shift, mask));
    }
  };

  const auto [ahead, near] = distances(fetcher.bytes(), ids.count);
  for (std::size_t i = 0; i < ahead; ++i) fetch_far(ids[i]);
  for (std::size_t i = 0; i < near; ++i) fetch_near(ids[i]);
  Mover mover(stripes, caller);
  const auto move = [&](std::uint64_t id, std::byte* row_values) MVD_INLINE_LAMBDA {
    mover.template move<Span>(stripe_of(id >> shift, mask), id * row_bytes, row_bytes, row_values);
  };

  // The usual case has a loop without branches, which is a sixth faster: the fewer instructions a
  // row takes, the more rows' page walks overlap.
  std::size_t i = 0;
  if (ahead < ids.count && positions == nullptr && layout.data_bytes <= row_bytes << 32) {
    const std::size_t step = ids.stride();
    const auto* next = static_cast<const std::byte*>(ids.data);
    i = ids.count - ahead;
    for (std::byte *at = values, *end = values + i * row_bytes; at != end; at += row_bytes) {
      fetch_far(Ids::low_half(next + ahead * step));
      fetch_near(Ids::low_half(next + near * step));
      move(Ids::low_half(next), at);
      next += step;
    }
  }
  for (; i < ids.count; ++i) {
    if (i + ahead < ids.count) fetch_far(ids[i + ahead]);
    if (i + near < ids.count) fetch_near(ids[i + near]);
    move(ids[i], values + (positions != nullptr ? positions[i] : i) * row_bytes);
  }
}

// The fewer instructions this takes, the more of the following calls' misses overlap with its own.
template <Verb kVerb, class Span, class Mover>
mvd_status move_one(const RowPath& path, std::uint64_t id, std::byte* values,
                    ClientId client) noexcept {
  const Stripes& stripes = path.stripes;
  const std::size_t row_bytes = Span::kFixedBytes != 0 ? Span::kFixedBytes : path.row_bytes;
  const unsigned shift = Span::kFixedBytes >= kMatrixBlockBytes ? 0 : path.block_shift;
  const std::uint64_t stripe = stripe_of(id >> shift, stripes.mask);
  const std::uint64_t offset = id * row_bytes;
  static constexpr Caller kUnused{};  // since nothing here waits
  bool is_done = true;
  if constexpr (!Mover::kUsesStripes) {
    Mover(stripes, kUnused).template move<Span>(stripe, offset, row_bytes, values);
  } else if constexpr (kVerb == Verb::kGet) {
    is_done = Mover(stripes, kUnused).template try_move<Span>(stripe, offset, row_bytes, values);
  } else {
    RowFetcher(row_bytes).fetch<Intent::kWrite>(stripes.data + offset);
    prefetch<Intent::kWrite>(stripes.words + stripe);  // the locks would hold these loads up
    const Writer::Offer offer = Writer::try_slot(stripes, client);
    is_done =
        offer.is_taken &&
        Mover(stripes, kUnused, offer).template try_move<Span>(stripe, offset, row_bytes, values);
  }
  if (!is_done) [[unlikely]]
    return path.wait_and_move(path, id, values, kVerb);
  return kVerb == Verb::kGet || path.is_current() ? MVD_OK : path.report_stale(path);
}

template <Verb kVerb>
using Locked = std::conditional_t<kVerb == Verb::kGet, Reading, Writing<kVerb>>;

template <Verb kVerb, class T>
void write_run(const Layout& layout, const Stripes& stripes, const Run& run, const Caller& caller) {
  using ChunkSpan = ExactSpan<T, kChunkBytes / sizeof(T)>;
  Writing<kVerb> mover(stripes, caller);
  // Copies, because every store to a row could alias the originals.
  const std::size_t block_bytes = layout.block_bytes;
  const std::size_t commit_bytes = layout.commit_bytes;
  std::uint64_t offset = run.offset;
  std::byte* values = run.values;
  const std::uint64_t end = offset + run.bytes;

  std::size_t in_block = block_bytes - run.skipped;
  std::size_t in_commit = commit_bytes - run.skipped % commit_bytes;
  for (std::uint64_t block = run.block; offset < end; ++block, in_block = block_bytes) {
    prefetch<Intent::kWrite>(stripes.words + stripe_of(block + 2, stripes.mask));
    mover.writer.lock(stripe_of(block, stripes.mask));
    for (const std::uint64_t stop = std::min(offset + in_block, end); offset < stop;) {
      const std::size_t bytes = std::min(std::exchange(in_commit, commit_bytes), stop - offset);
      prefetch<Intent::kLater>(mover.data + offset + kRunAheadBytes, kChunkBytes);
      if (bytes == kChunkBytes) {
        mover.template write<ChunkSpan>(offset, kChunkBytes, values);
      } else {
        mover.template write<LongSpan<T>>(offset, bytes, values);
      }
      offset += bytes;
      values += bytes;
    }
    mover.writer.unlock();
  }
}

HWY_INLINE void copy_out(std::byte* from, std::byte* to, std::size_t bytes, bool streaming) {
  using Span = LongSpan<std::uint32_t>;
  if (streaming) {
    copy_streaming(lanes<Span>(from), lanes<Span>(to), bytes / 4);
  } else {
    Span(bytes / 4).copy(lanes<Span>(from), lanes<Span>(to));
  }
}

// Copies many blocks in one go, then reads again those that were written meanwhile.
void read_run(const Layout& layout, const Stripes& stripes, const Run& run, const Caller& caller) {
  constexpr std::size_t kGroupBytes = 32 << 10;
  std::array<std::uint64_t, 64> words;
  const std::size_t block_bytes = layout.block_bytes;
  const std::size_t most = std::clamp<std::size_t>(kGroupBytes / block_bytes, 1, words.size());
  const std::uint64_t blocks = (run.skipped + run.bytes + block_bytes - 1) / block_bytes;
  const auto start_of = [&](std::uint64_t block) {
    return std::min(std::max(block * block_bytes, run.skipped) - run.skipped, run.bytes);
  };
  const auto stripe = [&](std::uint64_t block) {
    return stripe_of(run.block + block, stripes.mask);
  };

  for (std::uint64_t first = 0; first < blocks; first += most) {
    const std::size_t count = std::min(most, blocks - first);
    for (std::size_t i = 0; i < count; ++i) {
      words[i] = stripes.words[stripe(first + i)].load(std::memory_order_acquire);
    }
    const std::uint64_t start = start_of(first);
    copy_out(stripes.data + run.offset + start, run.values + start, start_of(first + count) - start,
             run.streaming);
    for (std::size_t i = 0; i < count; ++i) {
      if (was_stable(stripes.words[stripe(first + i)], words[i])) continue;
      hwy::FlushStream();
      const std::uint64_t at = start_of(first + i);
      stripes.read_contended(stripe(first + i), run.offset + at, start_of(first + i + 1) - at,
                             run.values + at, caller);
    }
  }
}

template <Verb kVerb, class T>
void move_run(const Layout& layout, const Stripes& stripes, const Run& run, const Caller& caller) {
  if constexpr (kVerb == Verb::kGet) {
    if (stripes.words != nullptr) {
      read_run(layout, stripes, run, caller);
    } else {
      copy_out(stripes.data + run.offset, run.values, run.bytes, run.streaming);
    }
    if (run.streaming) hwy::FlushStream();
  } else if (stripes.words != nullptr) {
    write_run<kVerb, T>(layout, stripes, run, caller);
  } else {
    Unlocked<kVerb>(stripes, caller)
        .template move<LongSpan<T>>(0, run.offset, run.bytes, run.values);
  }
}

template <Verb kVerb, bool kLocked>
struct BatchLoop {
  template <class Span>
  struct For {
    using Mover = std::conditional_t<kLocked, Locked<kVerb>, Unlocked<kVerb>>;
    static constexpr std::pair kValue{&move_batch<kVerb, Span, Mover>,
                                      &move_one<kVerb, Span, Mover>};
  };
};

template <Verb kVerb, class T>
void choose(RowLoops& loops, const Spec& spec) {
  // One element is loaded in one piece, so reading it needs no lock.
  const bool locked = spec.locking == MVD_LOCKED && (kVerb != Verb::kGet || spec.cols > 1);
  std::tie(loops.batch[static_cast<int>(kVerb)], loops.one[static_cast<int>(kVerb)]) =
      locked ? for_length<T, BatchLoop<kVerb, true>::template For>(spec.cols)
             : for_length<T, BatchLoop<kVerb, false>::template For>(spec.cols);
  loops.run[static_cast<int>(kVerb)] = move_run<kVerb, T>;
}

std::uint64_t largest_id(const Ids& ids) {
  return ids.wide ? largest(static_cast<const std::uint64_t*>(ids.data), ids.count)
                  : largest(static_cast<const std::uint32_t*>(ids.data), ids.count);
}

// Copies go by the size of an element alone, and integers add as unsigned so that they wrap.
template <class Bits, class Float>
RowLoops loops_for_size(const Spec& spec, bool floating) {
  RowLoops loops{{}, {}, {}, largest_id, hwy::TargetName(HWY_TARGET)};
  choose<Verb::kGet, Bits>(loops, spec);
  choose<Verb::kSet, Bits>(loops, spec);
  (floating ? choose<Verb::kAdd, Float> : choose<Verb::kAdd, Bits>)(loops, spec);
  return loops;
}

}  // namespace

RowLoops loops_for_target(const Spec& spec) {
  return element_bytes(spec.type) == 4
             ? loops_for_size<std::uint32_t, float>(spec, spec.type == MVD_F32)
             : loops_for_size<std::uint64_t, double>(spec, spec.type == MVD_F64);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(loops_for_target);

RowLoops row_loops_for(const Spec& spec) {
  RowLoops loops = HWY_DYNAMIC_DISPATCH(loops_for_target)(spec);
  if (spec.locking == MVD_LOCKED) loops.add_merged = merged_add_for(spec);
  return loops;
}

}  // namespace mvd::core
#endif
