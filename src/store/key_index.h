// Which row of a keyed table holds which key. docs/architecture.md explains it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "shm/stripes.h"
#include "store/key_map.h"

namespace mvd::core {

// A key's stripe covers its bucket, the bucket's chain, and the key's row and state. The inner lock
// covers the rows that no key has. These hold between commits, and builds with assertions check
// them:
//
// 1. A key is at most once in its bucket and that bucket's chain.
// 2. A bucket's ways in use come first, and only a full bucket has a chain.
// 3. Each of the first `used` rows belongs to one key or is on the free list, and `keys` counts the
//    former.
class KeyIndex {
 public:
  static constexpr std::size_t kRedoBytes = 3 * kCacheLine;
  static std::uint64_t bytes_for(std::uint64_t capacity);
  static Stripe* inner_lock_at(std::byte* index) { return reinterpret_cast<Stripe*>(index); }

  // `offset` counts from stripes.data. An index of zeros is empty.
  KeyIndex(const Stripes& stripes, std::uint64_t offset, std::uint64_t capacity,
           std::uint64_t salt);

  [[nodiscard]] std::uint64_t stripe_of_key(std::uint64_t key) const {
    return map_.bucket_of(key) & stripes_->mask;
  }

  // The key's row, or kAbsent. With no lock the answer may be wrong, but is still one of these.
  [[nodiscard]] std::uint64_t find(std::uint64_t key) const;

  // Much faster than find() for each. Calls work(position of the first, keys, locations) for as
  // many keys at a time as Locations holds.
  template <class Work>
  void locate(const Ids& keys, const Work& work) const {
    Locations locations;
    for (std::size_t first = 0; first < keys.count; first += Locations::kMost) {
      const Ids some = keys.slice(first, std::min(Locations::kMost, keys.count - first));
      core::locate(map_, *stripes_, some, locations);
      work(first, some, locations);
    }
  }

  // For both, the writer holds the key's stripe. `fill` is the last that may use its redo buffer.
  // Insertion has `fill` write the new row, which nobody can see yet. It throws MVD_FULL if there
  // is no row left.
  void insert(Writer& writer, std::uint64_t key,
              const std::function<void(std::uint64_t row)>& fill) const;
  bool erase(Writer& writer, std::uint64_t key) const;

  [[nodiscard]] std::uint64_t capacity() const { return map_.capacity; }
  // It never waits, and so may miss the change that a dead writer has left to be finished.
  [[nodiscard]] std::uint64_t recent_count() const;
  // Rows that have ever had a key, which are the first. It takes no lock either.
  [[nodiscard]] std::uint64_t used_rows() const {
    return std::min<std::uint64_t>(free_rows_->used, capacity());
  }
  [[nodiscard]] std::uint64_t count(const Caller& caller) const;
  // In no order. A key that has taken the row of one already visited is left out, so there are
  // never more than the table holds.
  void for_each(const Caller& caller, const std::function<void(std::uint64_t key)>& visit) const;
  [[nodiscard]] std::vector<std::uint64_t> sorted_keys(const Caller& caller) const;

 private:
  struct FreeRows {
    Link free;
    std::uint32_t used;  // rows that have ever had a key
    std::uint32_t keys;
  };
  class Edit;

  static std::uint64_t buckets_for(std::uint64_t capacity);

  [[nodiscard]] bool is_in_order(std::uint64_t key) const;
  static std::uint32_t way_of(const Bucket& bucket, std::uint64_t key);
  template <class Stop>
  std::uint64_t walk(const Bucket& bucket, const Stop& stop) const;

  const Stripes* stripes_;
  FreeRows* free_rows_;
  KeyMap map_;
};

}  // namespace mvd::core
