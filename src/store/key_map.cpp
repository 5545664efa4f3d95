#include "store/key_map.h"

#include <bit>
#include <span>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "store/key_map.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The first way with that key, or Bucket::kChain. Branches here could not be predicted.
HWY_INLINE std::uint32_t first_way(const Bucket& bucket, std::uint64_t key) {
  constexpr hn::CappedTag<std::uint64_t, sizeof(Bucket) / sizeof key> kTag;
  std::uint32_t matches = 1 << Bucket::kChain;
  HWY_UNROLL(8)
  for (std::size_t way = 0; way < Bucket::kWays; way += hn::MaxLanes(kTag)) {
    std::array<std::uint8_t, 8> bits;
    const auto keys = hn::Load(kTag, reinterpret_cast<const std::uint64_t*>(&bucket) + way);
    hn::StoreMaskBits(kTag, hn::Eq(keys, hn::Set(kTag, key)), bits.data());
    matches |= std::uint32_t{bits[0]} << way;
  }
  return static_cast<std::uint32_t>(std::countr_zero(matches));
}

HWY_INLINE void follow_chains(const KeyMap& map, const std::uint64_t* keys,
                              std::span<std::uint16_t> looking, Locations& locations) {
  constexpr int kLongestChain = 8;  // the rest are left unknown
  for (int depth = 1; !looking.empty(); ++depth) {
    for (const std::uint16_t i : looking) prefetch<Intent::kLater>(map.nodes + locations.rows[i]);
    std::size_t left = 0;
    for (const std::uint16_t i : looking) {
      const Node node = map.nodes[locations.rows[i]];
      if (node.key == keys[i]) continue;
      const bool goes_on = depth < kLongestChain && map.is_row(node.next);
      locations.rows[i] = goes_on ? node.next - 1 : 0;
      if (goes_on) {
        looking[left++] = i;
      } else {
        locations.words[i] = Located::kUnknown;
      }
    }
    looking = looking.first(left);
  }
}

}  // namespace

// All the keys take each step together, in a short loop. A prefetch that misses the TLB keeps the
// instructions after it from retiring, so page walks overlap only if they are asked for close
// together.
[[gnu::flatten]] void locate_on_target(const KeyMap& shared, const Stripes& stripes,
                                       const Ids& given, Locations& locations) {
  // Copies, because every store could alias the originals.
  const KeyMap map = shared;
  const Ids ids = given;
  const Stripe* const words = stripes.words;

  std::array<std::uint64_t, Locations::kMost> widened;
  for (std::size_t i = 0; !ids.wide && i < ids.count; ++i) widened[i] = ids[i];
  const std::uint64_t* const keys =
      ids.wide ? static_cast<const std::uint64_t*>(ids.data) : widened.data();
  std::array<std::uint64_t, Locations::kMost> hashes;
#pragma omp simd
  for (std::size_t i = 0; i < ids.count; ++i) hashes[i] = map.hash_of(keys[i]);
  std::array<std::uint32_t, Locations::kMost> buckets;
  if (map.splits == nullptr) {
    for (std::size_t i = 0; i < ids.count; ++i) {
      buckets[i] = map.bucket_of(hashes[i]);
      locations.stripes[i] = buckets[i] & map.stripe_mask;
    }
    for (std::size_t i = 0; i < ids.count; ++i) {
      prefetch<Intent::kLater>(map.buckets + buckets[i]);
      locations.words[i] = words[locations.stripes[i]].load(std::memory_order_acquire);
    }
  } else {
    for (std::size_t i = 0; i < ids.count; ++i) {
      locations.stripes[i] = map.stripe_of(hashes[i]);
      locations.words[i] = words[locations.stripes[i]].load(std::memory_order_acquire);
      buckets[i] = map.bucket_of(hashes[i]);
    }
    for (std::size_t i = 0; i < ids.count; ++i) prefetch<Intent::kLater>(map.buckets + buckets[i]);
  }
  std::array<std::uint32_t, Locations::kMost> ways;
  for (std::size_t i = 0; i < ids.count; ++i) {
    const Bucket& bucket = map.buckets[buckets[i]];
    ways[i] = first_way(bucket, keys[i]);
    locations.rows[i] = bucket.links[ways[i]];
  }
  for (std::size_t i = 0; i < ids.count; ++i) {
    const Link link = locations.rows[i];
    const std::uint64_t word =
        (locations.words[i] & kHolderMask) == 0 ? locations.words[i] : Located::kUnknown;
    locations.words[i] = map.is_row(link) ? word : Located::kUnknown;
    locations.rows[i] = map.is_row(link) ? link - 1 : 0;
    ways[i] = map.is_row(link) ? ways[i] : 0;
  }
  std::array<std::uint16_t, Locations::kMost> looking;
  std::size_t count = 0;
  for (std::size_t i = 0; i < ids.count; ++i) {
    looking[count] = static_cast<std::uint16_t>(i);
    count += ways[i] == Bucket::kChain ? 1 : 0;
  }
  follow_chains(map, keys, {looking.data(), count}, locations);
}

[[gnu::flatten]] void stripes_of_rows_on_target(const KeyMap& shared, std::uint64_t first,
                                                std::uint32_t* stripes, std::size_t count) {
  const KeyMap map = shared;
  std::array<std::uint64_t, Locations::kMost> keys;
  for (std::size_t done = 0; done < count; done += keys.size()) {
    const std::size_t some = std::min(keys.size(), count - done);
    const Node* const nodes = map.nodes + first + done;
    for (std::size_t i = 0; i < some; ++i) keys[i] = nodes[i].key;
    // The next call's.
    prefetch<Intent::kLater>(reinterpret_cast<const std::byte*>(nodes + count),
                             some * sizeof(Node));
#pragma omp simd
    for (std::size_t i = 0; i < some; ++i) keys[i] = map.hash_of(keys[i]);
    for (std::size_t i = 0; i < some; ++i) stripes[done + i] = map.stripe_of(keys[i]);
  }
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(locate_on_target);
HWY_EXPORT(stripes_of_rows_on_target);

void stripes_of_rows(const KeyMap& map, std::uint64_t first, std::span<std::uint32_t> stripes) {
  HWY_DYNAMIC_DISPATCH(stripes_of_rows_on_target)(map, first, stripes.data(), stripes.size());
}

void locate(const KeyMap& map, const Stripes& stripes, const Ids& keys, Locations& locations) {
  HWY_DYNAMIC_DISPATCH(locate_on_target)(map, stripes, keys, locations);
}

}  // namespace mvd::core
#endif
