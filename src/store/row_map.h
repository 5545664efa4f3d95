#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "simd/look_ahead.h"
#include "store/store.h"

namespace mvd::core {

// What an inner loop is compiled for.
enum class Access : std::uint8_t {
  kLocked,   // a table with locks, stored as it is computed
  kHogwild,  // one that is stored so, with no locks to mind
  kAny,      // it asks
};

// The rare steps of an update or a read, which are not inlined. What they return is this thread's,
// until it calls the same one again.
namespace cold {

std::byte* spare_redo(const Store& store);
std::byte* room_for_values(std::size_t bytes);
const std::byte* decoded(const Store& store, const std::byte* stored, std::size_t bytes);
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

// Where a store's rows and locks are, copied to a loop's own registers: every store to a row could
// alias the originals. kRowBytes is the size of a row, or 0 if the loop is for any.
template <std::size_t kRowBytes = 0>
class RowMap {
 public:
  [[gnu::always_inline]] explicit RowMap(const Store& store)
      : store_(store),
        data_(store.stripes().data),
        words_(store.stripes().words),
        mask_(store.stripes().mask),
        row_bytes_(store.layout().row_bytes),
        shift_(store.layout().block_shift) {}

  [[gnu::always_inline]] std::size_t row_bytes() const {
    return kRowBytes != 0 ? kRowBytes : row_bytes_;
  }
  [[gnu::always_inline]] std::uint64_t stripe_of(Row row) const {
    return core::stripe_of(kRowBytes >= kMatrixBlockBytes ? row.id : row.id >> shift_, mask_);
  }
  // For a loop that takes keys and rows alike.
  [[gnu::always_inline]] Located locate(Row row) const {
    return {{nullptr, 0}, 0, stripe_of(row), row.id};
  }

  template <Intent kIntent>
  [[gnu::always_inline]] void fetch(Row row, const RowFetcher& fetcher) const {
    fetcher.fetch<kIntent>(data_ + row.id * row_bytes());
  }
  template <Intent kIntent, std::size_t kParts, bool kHasRowValue>
  [[gnu::always_inline]] void fetch(Row row, const RowFetcher& fetcher,
                                    const FixedPlaneSet<kParts, kHasRowValue>& planes) const {
    fetcher.fetch<kIntent>(data_ + row.id * row_bytes(), planes.origins);
    if (kHasRowValue) prefetch<kIntent>(data_ + planes.row_values + row.id * sizeof(double));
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

 private:
  const std::size_t row_bytes_;
  const unsigned shift_;
};

}  // namespace mvd::core
