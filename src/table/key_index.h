// Which row of a keyed table holds which key. docs/architecture.md explains it.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>

#include "kernels/prefetch.h"
#include "memory/stripes.h"

namespace mvd::core {

// A key's stripe covers its bucket, the bucket's chain, and the key's row and state. The inner lock
// covers the rows that no key has.
class KeyIndex {
 public:
  static constexpr std::uint64_t kAbsent = ~std::uint64_t{0};
  static constexpr std::size_t kRedoBytes = 3 * kCacheLine;
  static std::uint64_t bytes_for(std::uint64_t capacity);
  static Stripe* inner_lock_at(std::byte* index) { return reinterpret_cast<Stripe*>(index); }

  // `offset` counts from stripes.data. An index of zeros is empty.
  KeyIndex(const Stripes& stripes, std::uint64_t offset, std::uint64_t capacity,
           std::uint64_t salt);

  [[gnu::always_inline]] std::uint64_t bucket_of(std::uint64_t key) const {
    return static_cast<std::uint64_t>(
        __uint128_t{XXH3_64bits_withSeed(&key, sizeof key, salt_)} * bucket_count_ >> 64);
  }
  [[gnu::always_inline]] std::uint64_t stripe(std::uint64_t bucket) const { return bucket & mask_; }

  // The key's row, or kAbsent. With no lock the answer may be wrong, but is still one of these.
  [[gnu::always_inline]] std::uint64_t find(std::uint64_t bucket, std::uint64_t key) const {
    const Link link = in_bucket(buckets_[bucket], key);
    if (link == 0 && buckets_[bucket].chain != 0) [[unlikely]]
      return find_in_chain(bucket, key);
    return row_of(link);
  }

  // find() in steps that each wait for no cache miss, if some time passes between them.
  struct Guess {
    std::uint64_t row;
    bool in_chain;  // only the row's node can tell
  };
  [[gnu::always_inline]] void fetch(std::uint64_t bucket) const {
    prefetch<Intent::kLater>(buckets_ + bucket);
  }
  [[gnu::always_inline]] Guess guess(std::uint64_t bucket, std::uint64_t key) const {
    const Link link = in_bucket(buckets_[bucket], key);
    if (link != 0) [[likely]]
      return {row_of(link), false};
    return guess_node(buckets_[bucket].chain);
  }
  // True if the guess was wrong and there is a better one.
  [[gnu::always_inline]] bool guess_again(Guess& guess, std::uint64_t key) const {
    if (nodes_[guess.row].key == key) return false;
    guess = guess_node(nodes_[guess.row].next);
    return guess.in_chain;
  }

  // The writer holds the key's stripe for both, and may have used its redo buffer for `fill`.
  // Insertion has `fill` write the new row, which nobody can see yet. It throws MVD_FULL if there
  // is no row left.
  void insert(Writer& writer, std::uint64_t bucket, std::uint64_t key,
              const std::function<void(std::uint64_t row)>& fill) const;
  bool erase(Writer& writer, std::uint64_t bucket, std::uint64_t key) const;

  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  // It never waits, and so may miss the change that a dead writer has left to be finished.
  [[nodiscard]] std::uint64_t recent_count() const;
  [[nodiscard]] std::uint64_t count(const Caller& caller) const;
  void for_each(const Caller& caller, const std::function<void(std::uint64_t key)>& visit) const;

 private:
  using Link = std::uint32_t;  // a row plus one, or zero for none
  static constexpr std::size_t kWays = 5;

  struct alignas(kCacheLine) Bucket {
    std::array<std::uint64_t, kWays> keys;
    std::array<Link, kWays> links;
    Link chain;  // of keys that found the bucket full
  };
  // Each row has one, so a chain never lacks room. A free row's `key` links it to the next free
  // row, and its `next` is left alone: a reader that comes late must not stray into that long list.
  struct [[gnu::packed, gnu::aligned(4)]] Node {
    std::uint64_t key;
    Link next;
  };
  struct Supply {
    Link free;
    std::uint32_t used;  // rows that have ever had a key
    std::uint32_t keys;
  };
  class Change;

  static std::uint64_t buckets_for(std::uint64_t capacity);

  [[gnu::always_inline]] static Link in_bucket(const Bucket& bucket, std::uint64_t key) {
    Link link = 0;  // an empty way has no link, whatever key it was left with
#pragma GCC unroll 5
    for (std::size_t way = 0; way < kWays; ++way) {
      link |= bucket.links[way] & -static_cast<Link>(bucket.keys[way] == key);
    }
    return link;
  }
  // Any writer can damage the index, so a link is not trusted to stay inside the table.
  [[gnu::always_inline]] std::uint64_t row_of(Link link) const {
    return link - std::uint64_t{1} < capacity_ ? link - std::uint64_t{1} : kAbsent;
  }
  [[gnu::always_inline]] Guess guess_node(Link link) const {
    const std::uint64_t row = row_of(link);
    if (row != kAbsent) prefetch<Intent::kLater>(nodes_ + row);
    return {row, row != kAbsent};
  }
  template <class Stop>
  std::uint64_t walk(const Bucket& bucket, const Stop& stop) const;
  [[nodiscard]] std::uint64_t find_in_chain(std::uint64_t bucket, std::uint64_t key) const;

  const Stripes* stripes_;
  Supply* supply_;
  Bucket* buckets_;
  Node* nodes_;
  std::uint64_t bucket_count_;
  std::uint64_t capacity_;
  std::uint64_t salt_;
  std::uint64_t mask_;
};

}  // namespace mvd::core
