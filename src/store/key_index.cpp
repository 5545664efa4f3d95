#include "store/key_index.h"

#include <boost/container/small_vector.hpp>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace mvd::core {

// Stores to the index that all happen or none, even if the writer dies.
class KeyIndex::Edit {
 public:
  Edit(Writer& writer, const Stripes& stripes) : writer_(writer), data_(stripes.data) {}

  template <class T>
  void store(T* place, const T& value) {
    static_assert(sizeof(T) <= kCacheLine);
    std::memcpy(writer_.redo() + count_ * kCacheLine, &value, sizeof value);
    extents_[count_++] = {static_cast<std::uint64_t>(reinterpret_cast<std::byte*>(place) - data_),
                          sizeof value};
  }
  void apply() {
    writer_.commit({extents_.data(), count_});
    copy_extents(writer_.redo(), data_, {extents_.data(), count_});
    writer_.retire(count_);
  }

 private:
  Writer& writer_;
  std::byte* data_;
  std::array<Extent, kRedoBytes / kCacheLine> extents_;
  std::size_t count_ = 0;
};

// A full table has 10 keys for 3 buckets. With the nodes, that is 31.2 bytes a key, and one key in
// sixteen is in a chain.
std::uint64_t KeyIndex::buckets_for(std::uint64_t capacity) { return (capacity * 3 + 9) / 10; }

std::uint64_t KeyIndex::bytes_for(std::uint64_t capacity) {
  static_assert(sizeof(Bucket) == kCacheLine && sizeof(Node) == 12);
  return kCacheLine + buckets_for(capacity) * sizeof(Bucket) + capacity * sizeof(Node);
}

KeyIndex::KeyIndex(const Stripes& stripes, std::uint64_t offset, std::uint64_t capacity,
                   std::uint64_t salt)
    : stripes_(&stripes),
      free_rows_(reinterpret_cast<FreeRows*>(stripes.data + offset + sizeof(Stripe))),
      map_{.buckets = reinterpret_cast<Bucket*>(stripes.data + offset + kCacheLine),
           .nodes = reinterpret_cast<Node*>(stripes.data + offset + kCacheLine +
                                            buckets_for(capacity) * sizeof(Bucket)),
           .bucket_count = static_cast<std::uint32_t>(buckets_for(capacity)),
           .capacity = static_cast<std::uint32_t>(capacity),
           .salt = salt} {}

// The first row of the chain for which `stop` holds. The count ends a cycle in a damaged index.
template <class Stop>
std::uint64_t KeyIndex::walk(const Bucket& bucket, const Stop& stop) const {
  std::uint64_t row = map_.row_of(bucket.links[Bucket::kChain]);
  for (std::uint64_t steps = 0; row != kAbsent && steps < map_.capacity; ++steps) {
    if (stop(row)) return row;
    row = map_.row_of(map_.nodes[row].next);
  }
  return kAbsent;
}

// The first way with that key, or Bucket::kChain.
std::uint32_t KeyIndex::way_of(const Bucket& bucket, std::uint64_t key) {
  return static_cast<std::uint32_t>(std::ranges::find(bucket.keys, key) - bucket.keys.begin());
}

std::uint64_t KeyIndex::find(std::uint64_t key) const {
  const Bucket& entries = map_.buckets[map_.bucket_of(key)];
  if (const std::uint32_t way = way_of(entries, key); way < Bucket::kWays)
    return map_.row_of(entries.links[way]);
  return walk(entries, [&](std::uint64_t row) { return map_.nodes[row].key == key; });
}

// The invariants, as far as the key's bucket shows them. Both of its locks are held.
bool KeyIndex::is_in_order(std::uint64_t key) const {
  const Bucket& bucket = map_.buckets[map_.bucket_of(key)];
  std::size_t copies = 0;
  for (std::size_t way = 0; way < Bucket::kWays; ++way)
    copies += bucket.links[way] != 0 && bucket.keys[way] == key ? 1 : 0;
  walk(bucket,
       [&](std::uint64_t row) { return (copies += map_.nodes[row].key == key ? 1 : 0) > 1; });
  const FreeRows& rows = *free_rows_;
  return copies <= 1 &&
         std::ranges::is_partitioned(bucket.links, [](Link link) { return link != 0; }) &&
         rows.keys <= rows.used && rows.used <= map_.capacity &&
         (rows.free == 0) == (rows.keys == rows.used);
}

void KeyIndex::insert(Writer& writer, std::uint64_t key,
                      const std::function<void(std::uint64_t)>& fill) const {
  const std::uint64_t bucket = map_.bucket_of(key);
  Bucket entries = map_.buckets[bucket];
  const auto way =
      static_cast<std::size_t>(std::ranges::find(entries.links, 0) - entries.links.begin());
  const auto take_row = [&] {
    FreeRows free_rows = *free_rows_;
    const bool reused = free_rows.free != 0;
    const Link link = reused ? free_rows.free : ++free_rows.used;
    const std::uint64_t row = map_.row_of(link);
    if (row == kAbsent) {
      fail(MVD_FULL,
           "table '{}' is full: other calls took the last of its {} rows during this one, "
           "which is partly done",
           *stripes_->table, map_.capacity);
    }
    if (reused) free_rows.free = static_cast<Link>(map_.nodes[row].key);
    ++free_rows.keys;
    fill(row);

    Edit edit(writer, *stripes_);
    edit.store(free_rows_, free_rows);
    if (way < Bucket::kWays) {
      entries.keys[way] = key;
      entries.links[way] = link;
    } else {
      edit.store(map_.nodes + row, {key, std::exchange(entries.links[Bucket::kChain], link)});
    }
    edit.store(map_.buckets + bucket, entries);
    edit.apply();
    assert(is_in_order(key));
  };
  writer.with_inner_lock(std::cref(take_row));
}

bool KeyIndex::erase(Writer& writer, std::uint64_t key) const {
  const std::uint64_t bucket = map_.bucket_of(key);
  const std::uint64_t row = find(key);
  if (row == kAbsent) return false;
  const auto link = static_cast<Link>(row + 1);
  Bucket entries = map_.buckets[bucket];
  const std::uint32_t way = way_of(entries, key);
  const std::uint64_t head = map_.row_of(entries.links[Bucket::kChain]);

  Edit edit(writer, *stripes_);
  if (way < Bucket::kWays || head == row) {
    if (head == kAbsent) {
      std::uint32_t last = way;
      while (last + 1 < Bucket::kWays && entries.links[last + 1] != 0) ++last;
      entries.keys[way] = entries.keys[last];
      entries.links[way] = entries.links[last];
      entries.links[last] = 0;
    } else {
      // The chain's first key takes the place, so that only a full bucket has a chain.
      if (way < Bucket::kWays) entries.keys[way] = map_.nodes[head].key;
      entries.links[way] = entries.links[Bucket::kChain];
      entries.links[Bucket::kChain] = map_.nodes[head].next;
    }
    edit.store(map_.buckets + bucket, entries);
  } else {
    const std::uint64_t before =
        walk(entries, [&](std::uint64_t at) { return map_.nodes[at].next == link; });
    if (before == kAbsent)
      fail(MVD_MISMATCH, "the index of table '{}' is damaged", *stripes_->table);
    edit.store(map_.nodes + before, {map_.nodes[before].key, map_.nodes[row].next});
  }
  const auto free_row = [&] {
    edit.store(map_.nodes + row, {free_rows_->free, map_.nodes[row].next});
    edit.store(free_rows_, {link, free_rows_->used, free_rows_->keys - 1});
    edit.apply();
    assert(is_in_order(key));
  };
  writer.with_inner_lock(std::cref(free_row));
  return true;
}

std::uint64_t KeyIndex::recent_count() const {
  return std::min<std::uint64_t>(std::atomic_ref(free_rows_->keys).load(std::memory_order_relaxed),
                                 map_.capacity);
}

std::uint64_t KeyIndex::count(const Caller& caller) const {
  static_cast<void>(stripes_->await_unlocked(*stripes_->inner, caller));
  return recent_count();
}

std::vector<std::uint64_t> KeyIndex::sorted_keys(const Caller& caller) const {
  std::vector<std::uint64_t> keys;
  for_each(caller, [&](std::uint64_t key) { keys.push_back(key); });
  std::ranges::sort(keys);
  return keys;
}

void KeyIndex::for_each(const Caller& caller,
                        const std::function<void(std::uint64_t)>& visit) const {
  boost::container::small_vector<std::pair<std::uint64_t, std::uint64_t>, 32> found;
  std::vector<bool> is_visited(map_.capacity);
  for (std::uint64_t number = 0; number < map_.bucket_count; ++number) {
    const auto collect = [&] {
      const Bucket& bucket = map_.buckets[number];
      found.clear();
      for (std::size_t way = 0; way < Bucket::kWays; ++way) {
        if (const std::uint64_t row = map_.row_of(bucket.links[way]); row != kAbsent)
          found.emplace_back(bucket.keys[way], row);
      }
      walk(bucket, [&](std::uint64_t row) {
        found.emplace_back(std::uint64_t{map_.nodes[row].key}, row);
        return false;
      });
    };
    stripes_->read_stably(number & stripes_->mask, caller, std::cref(collect));
    for (const auto& [key, row] : found) {
      if (is_visited[row]) continue;
      is_visited[row] = true;
      visit(key);
    }
  }
}

}  // namespace mvd::core
