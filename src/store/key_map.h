// The structure of a keyed table's index, and looking up many keys in it at once.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "shm/stripes.h"
#include "simd/prefetch.h"
#include "store/ids.h"
#include "store/record.h"

namespace mvd::core {

using Link = std::uint32_t;  // a row plus one, or zero for none
inline constexpr std::uint64_t kAbsent = ~std::uint64_t{0};

// The ways in use come first, so the key that an empty way was left with hides none.
struct alignas(kCacheLine) Bucket {
  static constexpr std::uint32_t kWays = 5;
  static constexpr std::uint32_t kChain = kWays;  // the link to the keys that found no way free

  std::array<std::uint64_t, kWays> keys;
  std::array<Link, kWays + 1> links;
};

// Each row has one, with its key, so a chain never lacks room. A free row's `key` links it to the
// next free row, and its `next` is left alone: a reader that comes late must not stray into that
// long list.
struct [[gnu::packed, gnu::aligned(4)]] Node {
  std::uint64_t key;
  Link next;
};

// In a table that grows, each stripe adds buckets by linear hashing: one at a time, with those keys
// of its parent that have the next bit of their hash set.
struct Splits {
  static constexpr std::uint32_t kUnfinished = 1U << 31;

  [[nodiscard]] std::uint32_t buckets() const { return bits & ~kUnfinished; }
  // The last one's parent may still have keys of it.
  [[nodiscard]] bool is_unfinished() const { return (bits & kUnfinished) != 0; }

  std::uint32_t bits;
};

struct KeyMap {
  Bucket* buckets;
  Node* nodes;
  std::atomic<Splits>* splits;  // of each stripe; null unless it grows
  std::uint32_t bucket_count;   // if it grows, the most that a stripe may have
  std::uint32_t stripe_mask;
  std::uint32_t capacity;
  std::uint64_t salt;

  [[gnu::always_inline]] std::uint64_t hash_of(std::uint64_t key) const {
    return XXH3_64bits_withSeed(&key, sizeof key, salt);
  }
  [[gnu::always_inline]] std::uint32_t stripe_of(std::uint64_t hash) const {
    return (splits != nullptr ? static_cast<std::uint32_t>(hash) : bucket_of(hash)) & stripe_mask;
  }
  // If it grows, the answer holds for as long as the stripe has the word that it had before.
  [[gnu::always_inline]] std::uint32_t bucket_of(std::uint64_t hash) const {
    if (splits == nullptr) return static_cast<std::uint32_t>((hash >> 32) * bucket_count >> 32);
    return bucket_among(splits_of(static_cast<std::uint32_t>(hash) & stripe_mask).buckets(), hash);
  }

  // The rest is for a table that grows.
  [[gnu::always_inline]] Splits splits_of(std::uint32_t stripe) const {
    const Splits found = splits[stripe].load(std::memory_order_acquire);
    return found.buckets() <= bucket_count ? found : Splits{};
  }
  // Stripes take turns, so that the buckets in use are the first. Bucket 0 stays empty: it stands
  // in for stripes that have none.
  [[gnu::always_inline]] std::uint32_t bucket_at(std::uint32_t number, std::uint32_t stripe) const {
    return 1 + number * (stripe_mask + 1) + stripe;
  }
  [[gnu::always_inline]] std::uint32_t bucket_among(std::uint32_t count, std::uint64_t hash) const {
    const std::uint32_t half = 0x7fffffffU >> __builtin_clz(count | 1);
    const auto bits = static_cast<std::uint32_t>(hash >> 32);
    const std::uint32_t number = bits & ((bits & (2 * half + 1)) < count ? 2 * half + 1 : half);
    return count != 0 ? bucket_at(number, static_cast<std::uint32_t>(hash) & stripe_mask) : 0;
  }

  // Any writer can damage the index, so a link is not trusted to stay inside the table.
  [[gnu::always_inline]] bool is_row(Link link) const { return link - 1 < capacity; }
  [[nodiscard]] std::uint64_t row_of(Link link) const { return is_row(link) ? link - 1 : kAbsent; }
};

// Where some keys were. A key is still in its row for as long as its stripe has the same word.
struct Locations {
  static constexpr std::size_t kMost = 512;

  [[gnu::always_inline]] Located at(std::size_t i, const Ids& keys) const {
    return {keys, i, stripes[i], rows[i], words[i]};
  }

  std::array<std::uint32_t, kMost> rows;  // 0 if not found
  std::array<std::uint32_t, kMost> stripes;
  std::array<std::uint64_t, kMost> words;  // unknown if not found, or if a writer was there
};

// Looks up at most Locations::kMost keys, with no lock.
void locate(const KeyMap& map, const Stripes& stripes, const Ids& keys, Locations& locations);

void stripes_of_rows(const KeyMap& map, std::uint64_t first, std::span<std::uint32_t> stripes);

}  // namespace mvd::core
