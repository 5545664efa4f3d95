#include "table/key_index.h"

#include <boost/container/small_vector.hpp>

#include <utility>

#include "base/error.h"

namespace mvd::core {

// Stores to the index that all happen or none, even if the writer dies.
class KeyIndex::Change {
 public:
  Change(Writer& writer, const Stripes& stripes) : writer_(writer), data_(stripes.data) {}

  template <class T>
  void store(T* place, const T& value) {
    static_assert(sizeof(T) <= kCacheLine);
    std::memcpy(writer_.redo() + count_ * kCacheLine, &value, sizeof value);
    pieces_[count_++] = {static_cast<std::uint64_t>(reinterpret_cast<std::byte*>(place) - data_),
                         sizeof value};
  }
  void apply() { writer_.apply({pieces_.data(), count_}); }

 private:
  Writer& writer_;
  std::byte* data_;
  std::array<Piece, kRedoBytes / kCacheLine> pieces_;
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
      supply_(reinterpret_cast<Supply*>(stripes.data + offset + sizeof(Stripe))),
      buckets_(reinterpret_cast<Bucket*>(stripes.data + offset + kCacheLine)),
      nodes_(reinterpret_cast<Node*>(buckets_ + buckets_for(capacity))),
      bucket_count_(buckets_for(capacity)),
      capacity_(capacity),
      salt_(salt),
      mask_(stripes.mask) {}

// The first row of the chain for which `stop` holds. The count ends a cycle in a damaged index.
template <class Stop>
std::uint64_t KeyIndex::walk(const Bucket& bucket, const Stop& stop) const {
  std::uint64_t row = row_of(bucket.chain);
  for (std::uint64_t steps = 0; row != kAbsent && steps < capacity_; ++steps) {
    if (stop(row)) return row;
    row = row_of(nodes_[row].next);
  }
  return kAbsent;
}

std::uint64_t KeyIndex::find_in_chain(std::uint64_t bucket, std::uint64_t key) const {
  return walk(buckets_[bucket], [&](std::uint64_t row) { return nodes_[row].key == key; });
}

void KeyIndex::insert(Writer& writer, std::uint64_t bucket, std::uint64_t key,
                      const std::function<void(std::uint64_t)>& fill) const {
  Bucket entries = buckets_[bucket];
  const auto way =
      static_cast<std::size_t>(std::ranges::find(entries.links, 0) - entries.links.begin());
  const auto take_row = [&] {
    Supply supply = *supply_;
    const bool reused = supply.free != 0;
    const Link link = reused ? supply.free : ++supply.used;
    const std::uint64_t row = row_of(link);
    if (row == kAbsent) {
      fail(MVD_FULL,
           "table '{}' is full: other calls took the last of its {} rows during this one, "
           "which is partly done",
           *stripes_->table, capacity_);
    }
    if (reused) supply.free = static_cast<Link>(nodes_[row].key);
    ++supply.keys;
    fill(row);

    Change change(writer, *stripes_);
    change.store(supply_, supply);
    if (way < kWays) {
      entries.keys[way] = key;
      entries.links[way] = link;
    } else {
      change.store(nodes_ + row, {key, std::exchange(entries.chain, link)});
    }
    change.store(buckets_ + bucket, entries);
    change.apply();
  };
  writer.with_inner_lock(std::cref(take_row));
}

bool KeyIndex::erase(Writer& writer, std::uint64_t bucket, std::uint64_t key) const {
  const std::uint64_t row = find(bucket, key);
  if (row == kAbsent) return false;
  const auto link = static_cast<Link>(row + 1);
  Bucket entries = buckets_[bucket];
  const auto way =
      static_cast<std::size_t>(std::ranges::find(entries.links, link) - entries.links.begin());
  const std::uint64_t head = row_of(entries.chain);

  Change change(writer, *stripes_);
  if (way < kWays || head == row) {
    if (way < kWays) {
      // The chain's first key takes the place, so that only a full bucket has a chain.
      entries.links[way] = entries.chain;
      if (head != kAbsent) entries.keys[way] = nodes_[head].key;
    }
    if (head != kAbsent) entries.chain = nodes_[head].next;
    change.store(buckets_ + bucket, entries);
  } else {
    const std::uint64_t before =
        walk(entries, [&](std::uint64_t at) { return nodes_[at].next == link; });
    if (before == kAbsent)
      fail(MVD_MISMATCH, "the index of table '{}' is damaged", *stripes_->table);
    change.store(nodes_ + before, {nodes_[before].key, nodes_[row].next});
  }
  const auto free_row = [&] {
    change.store(nodes_ + row, {supply_->free, nodes_[row].next});
    change.store(supply_, {link, supply_->used, supply_->keys - 1});
    change.apply();
  };
  writer.with_inner_lock(std::cref(free_row));
  return true;
}

std::uint64_t KeyIndex::recent_count() const {
  return std::min<std::uint64_t>(std::atomic_ref(supply_->keys).load(std::memory_order_relaxed),
                                 capacity_);
}

std::uint64_t KeyIndex::count(const Caller& caller) const {
  static_cast<void>(stripes_->await_unlocked(*stripes_->inner, caller));
  return recent_count();
}

void KeyIndex::for_each(const Caller& caller,
                        const std::function<void(std::uint64_t)>& visit) const {
  boost::container::small_vector<std::uint64_t, 32> keys;
  for (std::uint64_t bucket = 0; bucket < bucket_count_; ++bucket) {
    const auto collect = [&] {
      keys.clear();
      for (std::size_t way = 0; way < kWays; ++way) {
        if (buckets_[bucket].links[way] != 0) keys.push_back(buckets_[bucket].keys[way]);
      }
      walk(buckets_[bucket], [&](std::uint64_t row) {
        keys.push_back(std::uint64_t{nodes_[row].key});
        return false;
      });
    };
    stripes_->read_stably(stripe(bucket), caller, std::cref(collect));
    for (const std::uint64_t key : keys) visit(key);
  }
}

}  // namespace mvd::core
