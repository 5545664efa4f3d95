// The structure of a keyed table's index, and looking up many keys in it at once.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cstdint>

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

// Each row has one, so a chain never lacks room. A free row's `key` links it to the next free row,
// and its `next` is left alone: a reader that comes late must not stray into that long list.
struct [[gnu::packed, gnu::aligned(4)]] Node {
  std::uint64_t key;
  Link next;
};

struct KeyMap {
  Bucket* buckets;
  Node* nodes;
  std::uint32_t bucket_count;
  std::uint32_t capacity;
  std::uint64_t salt;

  [[gnu::always_inline]] std::uint32_t bucket_of(std::uint64_t key) const {
    return static_cast<std::uint32_t>(
        (XXH3_64bits_withSeed(&key, sizeof key, salt) >> 32) * bucket_count >> 32);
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

}  // namespace mvd::core
