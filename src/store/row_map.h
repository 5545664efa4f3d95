#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/golden_ratio.h"
#include "simd/look_ahead.h"
#include "store/sharding.h"
#include "store/store.h"

namespace mvd::core {

// What an inner loop is compiled for.
enum class Access : std::uint8_t {
  kLocked,   // a table with locks, whose values it sees as they are stored
  kHogwild,  // the same with no locks to mind
  kAny,      // it asks, and sees values as they are computed
};

// The rare steps of an update or a read, which are not inlined. What they return is this thread's,
// until it calls the same one again.
namespace cold {

std::byte* spare_redo(const Store& store);
std::byte* room_for_values(std::size_t bytes);
// Of a run from the row at `rows` on.
const std::byte* decoded(const Store& store, const std::byte* rows, Run run);
// A key's values of that run, or else a matrix's, which may be of several rows.
void round_stochastically(const Store& store, Run run, std::uint64_t key, const std::byte* values,
                          std::byte* out);
// As they would be stored.
const std::byte* initial_values(const Store& store, std::uint64_t key);
const std::byte* initial_state(const Store& store);
// Copies of values, with no record torn; null if the key is absent.
const std::byte* copy_of(const Store& store, Run run, const Caller& caller);
const std::byte* copy_of(const Store& store, std::uint64_t key, const Caller& caller);
// With the key's stripe held. If it is absent and is to be inserted now, a pool is reserved for it,
// unless the table lacks room.
struct Found {
  static constexpr std::uint32_t kNoPool = RowSupply::kPools;
  std::uint64_t row;
  std::uint32_t pool = kNoPool;
  Lack lack = Lack::kNothing;
};
Found find(const Store& store, Writer& writer, std::uint64_t key, IfAbsent if_absent);
// The time of the use after `last`, which is 0 for a call's first.
std::int64_t next_use(std::int64_t last);
void note_use(const Store& store, std::uint64_t row, std::int64_t now);
// The key's record is the extents in the redo buffer, given as for row 0, and else as it starts.
// Returns its row.
std::uint64_t insert(const Store& store, Writer& writer, std::size_t pool, std::uint64_t key,
                     std::span<const Extent> extents, bool has_values, std::int64_t now);

}  // namespace cold

// The noise for a record's values follows from the seed, the id of its row and how often it has
// been rounded. So a run repeats on any threads and shards, and after a restore. Each rounding
// moves the noise on by the golden ratio, which keeps a sum of equal changes far closer than chance
// would.
[[gnu::always_inline]] inline Noise noise_of(const Spec& spec, std::uint64_t row_or_key,
                                             Roundings earlier) {
  constexpr std::uint64_t kStep = 40503;
  std::uint64_t mixed = (id_in_table(spec, row_or_key) + spec.seed * kGoldenRatio) * kGoldenRatio;
  mixed = (mixed ^ mixed >> 32) * kGoldenRatio;
  return {static_cast<std::uint16_t>((mixed >> 48) + earlier * kStep)};
}

// Returns the count before. It needs no redo: a writer that dies here has only skipped some noise.
[[gnu::always_inline]] inline Roundings count_rounding(const Store& store, std::uint64_t record) {
  const std::atomic_ref count(
      reinterpret_cast<Roundings*>(store.stripes().data + store.layout().roundings_offset)[record]);
  const Roundings earlier = count.load(std::memory_order_relaxed);
  count.store(earlier + 1, std::memory_order_relaxed);
  return earlier;
}

// Where a store's rows and locks are, copied to a loop's own registers: every store to a row could
// alias the originals. kRowBytes is the size of a row that is not narrow, or 0 for any row.
template <std::size_t kRowBytes = 0>
class RowMap {
 public:
  [[gnu::always_inline]] explicit RowMap(const Store& store)
      : store_(store),
        data_(store.stripes().data),
        words_(store.stripes().words),
        mask_(store.stripes().mask),
        marks_(store.marks()),
        row_bytes_(store.layout().row_bytes),
        stride_(store.layout().stride),
        shift_(store.layout().block_shift) {}

  [[gnu::always_inline]] std::size_t row_bytes() const {
    return kRowBytes != 0 ? kRowBytes : row_bytes_;
  }
  [[gnu::always_inline]] std::size_t stride() const { return kRowBytes != 0 ? kRowBytes : stride_; }
  [[gnu::always_inline]] std::uint64_t block_of(Row row) const {
    return kRowBytes >= kMatrixBlockBytes ? row.id : row.id >> shift_;
  }
  [[gnu::always_inline]] std::uint64_t stripe_of(Row row) const {
    return core::stripe_of(block_of(row), mask_);
  }
  // For a loop that takes keys and rows alike.
  [[gnu::always_inline]] Located locate(Row row) const {
    return {{nullptr, 0}, 0, stripe_of(row), row.id};
  }

  template <Intent kIntent>
  [[gnu::always_inline]] void fetch(Row row, const RowFetcher& fetcher) const {
    fetcher.fetch<kIntent>(data_ + row.id * stride());
  }
  template <Intent kIntent, std::size_t kParts, bool kHasRowValue>
  [[gnu::always_inline]] void fetch(Row row, const RowFetcher& fetcher,
                                    const FixedPlaneSet<kParts, kHasRowValue>& planes) const {
    if (stride() == row_bytes()) [[likely]] {
      fetcher.fetch<kIntent>(data_ + row.id * row_bytes(), planes.origins);
    } else {
      RowFetcher(std::min(fetcher.bytes(), stride())).fetch<kIntent>(data_ + row.id * stride());
      fetch_roundings<kIntent>(row);
      for (std::size_t plane = 1; plane < planes.shaped; ++plane)
        fetcher.fetch<kIntent>(data_ + planes.origins[plane] + row.id * row_bytes());
    }
    if (kHasRowValue) prefetch<kIntent>(data_ + planes.row_values + row.id * sizeof(double));
  }
  template <Intent kIntent>
  [[gnu::always_inline]] void fetch_roundings(Row row) const {
    prefetch<kIntent>(data_ + store_.layout().roundings_offset + row.id * sizeof(Roundings));
  }
  template <Intent kIntent>
  [[gnu::always_inline]] void fetch_lock(std::uint64_t stripe) const {
    prefetch<kIntent>(words_ + stripe);
  }

  [[gnu::always_inline]] Writer::Offer try_slot(ClientId client) const {
    return Writer::try_slot(stripes(), client);
  }

 protected:
  [[gnu::always_inline]] const Stripes& stripes() const { return store_.stripes(); }
  [[gnu::always_inline]] Run run_of(std::uint64_t row) const {
    return {row * row_bytes(), (row + 1) * row_bytes()};
  }

  const Store& store_;
  std::byte* const data_;
  const Stripe* const words_;
  const std::uint64_t mask_;
  const Marks marks_;

 private:
  const std::size_t row_bytes_;
  const std::size_t stride_;
  const unsigned shift_;
};

}  // namespace mvd::core
