// Looking up many keys at once, so that the misses of buckets, nodes and rows all overlap.
// Compiled once for each SIMD target, since its callers' loops are inlined into it.

#if defined(MVD_TABLE_KEY_PIPELINE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_TABLE_KEY_PIPELINE_INL_H_
#undef MVD_TABLE_KEY_PIPELINE_INL_H_
#else
#define MVD_TABLE_KEY_PIPELINE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "table/ids.h"
#include "table/key_index.h"
#include "table/look_ahead.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// For each key in turn: far(row), some time later near(row, bucket), and then work(i, key, bucket).
// The rows are guesses, made with no lock, and may be KeyIndex::kAbsent for `near`.
template <class Far, class Near, class Work>
HWY_INLINE void for_each_key(const KeyIndex& shared, const Ids ids, const Distances ahead,
                             const Far& far, const Near& near, const Work& work) {
  struct Pending {
    std::uint64_t key;
    std::uint64_t bucket;
    KeyIndex::Guess guess;
  };
  constexpr std::size_t kRing = 4 * Distances::kMostRows;
  std::array<Pending, kRing> ring;
  const KeyIndex index = shared;  // a copy, because every store to a row could alias the original
  const std::size_t to_guess = std::min<std::size_t>(ids.count, 16);
  const std::size_t to_work = to_guess + ahead.far;
  const std::size_t to_near = to_work - ahead.near;
  const std::size_t to_follow = to_guess + ahead.far / 2;
  // Before a stage begins, its index wraps around and is out of range too.
  for (std::size_t i = 0; i < ids.count + to_work; ++i) {
    if (i < ids.count) {
      Pending& pending = ring[i % kRing];
      pending.key = ids[i];
      pending.bucket = index.bucket_of(pending.key);
      index.fetch(pending.bucket);
    }
    if (i - to_guess < ids.count) {
      Pending& pending = ring[(i - to_guess) % kRing];
      pending.guess = index.guess(pending.bucket, pending.key);
      if (pending.guess.row != KeyIndex::kAbsent) far(pending.guess.row);
    }
    if (i - to_follow < ids.count) {
      Pending& pending = ring[(i - to_follow) % kRing];
      if (pending.guess.in_chain && index.guess_again(pending.guess, pending.key)) [[unlikely]] {
        far(pending.guess.row);
      }
    }
    if (i - to_near < ids.count) {
      const Pending& pending = ring[(i - to_near) % kRing];
      near(pending.guess.row, pending.bucket);
    }
    if (i >= to_work) {
      const Pending& pending = ring[(i - to_work) % kRing];
      work(i - to_work, pending.key, pending.bucket);
    }
  }
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
