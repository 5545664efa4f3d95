#include "store/key_index.h"

#include <boost/container/small_vector.hpp>
#include <boost/container/static_vector.hpp>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

static_assert(sizeof(Bucket) == kCacheLine && sizeof(Node) == 12);
static_assert(KeyIndex::kStripesIfGrowing * sizeof(Splits) % kCacheLine == 0);

// A full table has 10 keys for 3 buckets. With the nodes, that is 31.2 bytes a key, and one key in
// sixteen is in a chain. Buckets that take turns to split are uneven, so there it is 3 keys for 1.
std::uint64_t buckets_in_stripe_for(std::uint64_t rows) {
  constexpr std::uint64_t kKeysInARound = 3 * KeyIndex::kStripesIfGrowing;
  return (rows + kKeysInARound - 1) / kKeysInARound;
}

std::uint64_t buckets_for(const Layout& layout, std::uint64_t rows) {
  return layout.grows ? 1 + buckets_in_stripe_for(rows) * KeyIndex::kStripesIfGrowing
                      : (layout.rows * 3 + 9) / 10;
}

std::uint64_t buckets_offset(const Layout& layout) {
  return RowSupply::kBytes + (layout.grows ? KeyIndex::kStripesIfGrowing * sizeof(Splits) : 0);
}

// The first way with that key, or Bucket::kChain.
std::uint32_t way_of(const Bucket& bucket, std::uint64_t key) {
  return static_cast<std::uint32_t>(std::ranges::find(bucket.keys, key) - bucket.keys.begin());
}

}  // namespace

// The supply, each stripe's splits and the buckets; then the nodes, of which a lookup that fails
// reads the first.
std::array<Extent, 2> KeyIndex::extents_for(const Layout& layout, std::uint64_t rows) {
  const auto end_of_buckets = [&](std::uint64_t some) {
    return buckets_offset(layout) + buckets_for(layout, some) * sizeof(Bucket);
  };
  return {{{0, end_of_buckets(rows)},
           {end_of_buckets(layout.rows), std::max<std::uint64_t>(rows, 1) * sizeof(Node)}}};
}

KeyMap KeyIndex::map_of(const Stripes& stripes, const Layout& layout, std::uint64_t salt) {
  std::byte* const start = stripes.data + layout.index_offset;
  return {.buckets = reinterpret_cast<Bucket*>(start + buckets_offset(layout)),
          .nodes = reinterpret_cast<Node*>(start + extents_for(layout, 0)[1].offset),
          .splits = layout.grows ? reinterpret_cast<std::atomic<Splits>*>(start + RowSupply::kBytes)
                                 : nullptr,
          .bucket_count = static_cast<std::uint32_t>(
              layout.grows ? buckets_in_stripe_for(layout.rows) : buckets_for(layout, layout.rows)),
          .stripe_mask = static_cast<std::uint32_t>(stripes.mask),
          .capacity = static_cast<std::uint32_t>(layout.rows),
          .salt = salt};
}

KeyIndex::KeyIndex(const Stripes& stripes, const Layout& layout, std::uint64_t salt)
    : stripes_(&stripes),
      map_(map_of(stripes, layout, salt)),
      rows_(stripes, map_, layout.row_bytes),
      usage_(layout.has_usage ? reinterpret_cast<Usage*>(stripes.data + layout.usage_offset)
                              : nullptr) {}

// The first row of the chain for which `stop` holds. The count ends a cycle in a damaged index.
template <class Stop>
std::uint64_t KeyIndex::walk(const Bucket& bucket, const Stop& stop) const {
  std::uint64_t row = map_.row_of(bucket.links[Bucket::kChain]);
  for (std::uint64_t steps = 0; row != kAbsent && (steps < 8 || steps < rows_.used()); ++steps) {
    if (stop(row)) return row;
    row = map_.row_of(map_.nodes[row].next);
  }
  return kAbsent;
}

template <class Entries>
void KeyIndex::collect(const Bucket& bucket, Entries& entries) const {
  for (std::size_t way = 0; way < Bucket::kWays; ++way) {
    if (const std::uint64_t row = map_.row_of(bucket.links[way]); row != kAbsent)
      entries.push_back({bucket.keys[way], row});
  }
  walk(bucket, [&](std::uint64_t row) {
    entries.push_back({map_.nodes[row].key, row});
    return false;
  });
}

std::uint64_t KeyIndex::row_in(const Bucket& bucket, std::uint64_t key) const {
  if (const std::uint32_t way = way_of(bucket, key); way < Bucket::kWays)
    return map_.row_of(bucket.links[way]);
  return walk(bucket, [&](std::uint64_t row) { return map_.nodes[row].key == key; });
}

// With no row, the bucket is where the key belongs.
KeyIndex::Place KeyIndex::search(std::uint64_t key) const {
  const std::uint64_t hash = map_.hash_of(key);
  Bucket& own = map_.buckets[map_.bucket_of(hash)];
  const std::uint64_t row = row_in(own, key);
  if (row != kAbsent || map_.splits == nullptr) return {&own, row};
  const std::uint32_t stripe = map_.stripe_of(hash);
  if (const Splits splits = map_.splits_of(stripe);
      splits.is_unfinished() && splits.buckets() > 1) {
    Bucket& parent = map_.buckets[map_.bucket_among(splits.buckets() - 1, hash)];
    if (const std::uint64_t left = row_in(parent, key); left != kAbsent) return {&parent, left};
  }
  return {&own, kAbsent};
}

// The invariants, as far as one bucket shows them.
bool KeyIndex::is_in_order(const Bucket& bucket, std::uint64_t key, bool is_there) const {
  std::vector<Entry> entries;
  collect(bucket, entries);
  return std::ranges::count(entries, key, &Entry::key) == (is_there ? 1 : 0) &&
         std::ranges::is_partitioned(bucket.links, [](Link link) { return link != 0; });
}

// It takes up to two of the edit's stores.
void KeyIndex::link(Edit& edit, Bucket& bucket, Entry entry) const {
  Bucket entries = bucket;
  const auto link = static_cast<Link>(entry.row + 1);
  const auto way =
      static_cast<std::size_t>(std::ranges::find(entries.links, 0) - entries.links.begin());
  if (way < Bucket::kWays) {
    entries.keys[way] = entry.key;
    entries.links[way] = link;
    if (usage_ != nullptr) edit.store(map_.nodes + entry.row, {entry.key, 0});
  } else {
    edit.store(map_.nodes + entry.row,
               {entry.key, std::exchange(entries.links[Bucket::kChain], link)});
  }
  edit.store(&bucket, entries);
}

// It takes one.
void KeyIndex::unlink(Edit& edit, Bucket& bucket, Entry entry) const {
  Bucket entries = bucket;
  const std::uint32_t way = way_of(entries, entry.key);
  const std::uint64_t head = map_.row_of(entries.links[Bucket::kChain]);
  if (way == Bucket::kChain && head != entry.row) {
    const std::uint64_t before =
        walk(entries, [&](std::uint64_t at) { return map_.nodes[at].next == entry.row + 1; });
    if (before == kAbsent)
      fail(MVD_MISMATCH, "the index of table '{}' is damaged", *stripes_->table);
    return edit.store(map_.nodes + before, {map_.nodes[before].key, map_.nodes[entry.row].next});
  }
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
  edit.store(&bucket, entries);
}

KeyIndex::Split KeyIndex::split_of(std::uint32_t buckets, std::uint32_t stripe) const {
  const std::uint32_t last = buckets - 1;
  return {map_.buckets[map_.bucket_at(last - std::bit_floor(last), stripe)],
          map_.buckets[map_.bucket_at(last, stripe)]};
}

void KeyIndex::finish_split(Writer& writer, std::uint32_t stripe) const {
  const std::uint32_t buckets = map_.splits_of(stripe).buckets();
  if (buckets < 2) return;  // only in a damaged index
  const auto [parent, child] = split_of(buckets, stripe);
  const auto moves = [&, bit = std::uint64_t{std::bit_floor(buckets - 1)}
                               << 32](std::uint64_t key) { return (map_.hash_of(key) & bit) != 0; };
  if (parent.links[Bucket::kChain] == 0 && child.links[0] == 0) {
    std::array<Bucket, 2> halves{};
    std::array<std::size_t, 2> used{};
    for (std::size_t way = 0; way < Bucket::kWays && parent.links[way] != 0; ++way) {
      const std::size_t half = moves(parent.keys[way]) ? 1 : 0;
      halves[half].keys[used[half]] = parent.keys[way];
      halves[half].links[used[half]++] = parent.links[way];
    }
    Edit edit(writer, *stripes_);
    edit.store(&parent, halves[0]);
    edit.store(&child, halves[1]);
    edit.apply();
  } else {
    // A chain may be of any length, so each key moves in a commit of its own.
    boost::container::small_vector<Entry, 16> entries;
    collect(parent, entries);
    for (const Entry entry : entries) {
      if (!moves(entry.key)) continue;
      Edit edit(writer, *stripes_);
      unlink(edit, parent, entry);
      link(edit, child, entry);
      edit.apply();
      assert(is_in_order(parent, entry.key, false) && is_in_order(child, entry.key, true));
    }
  }
  map_.splits[stripe].store({buckets}, std::memory_order_release);
}

// A key that was not found will probably be inserted.
void KeyIndex::expect_writes(const Locations& locations, std::size_t count) const {
  for (std::size_t i = 0; usage_ != nullptr && i < count; ++i)
    prefetch<Intent::kLater>(usage_ + locations.rows[i]);
  if (map_.splits == nullptr) return;
  const std::uint64_t due = buckets_in_stripe_for(rows_.used());
  boost::container::static_vector<const Bucket*, Locations::kMost> parents;
  for (std::size_t i = 0; i < count; ++i) {
    if (locations.words[i] != Located::kUnknown) continue;
    const std::uint32_t buckets = map_.splits_of(locations.stripes[i]).buckets();
    if (buckets == 0 || buckets >= due) continue;
    const Split split = split_of(buckets + 1, locations.stripes[i]);
    prefetch<Intent::kLater>(parents.emplace_back(&split.parent));
    prefetch<Intent::kLater>(&split.child);
  }
  for (const Bucket* const parent : parents) {
    if (const std::uint64_t row = map_.row_of(parent->links[Bucket::kChain]); row != kAbsent)
      prefetch<Intent::kLater>(map_.nodes + row);
  }
}

// A stripe gets three insertions for each bucket that it is due, so one at a time keeps up.
void KeyIndex::split_if_due(Writer& writer, std::uint32_t stripe) const {
  const Splits splits = map_.splits_of(stripe);
  if (splits.is_unfinished()) return finish_split(writer, stripe);
  if (splits.buckets() >= buckets_in_stripe_for(rows_.used())) return;
  map_.splits[stripe].store({(splits.buckets() + 1) | Splits::kUnfinished},
                            std::memory_order_release);
  finish_split(writer, stripe);
}

void KeyIndex::insert(Writer& writer, std::size_t pool, std::uint64_t key,
                      const std::function<void(std::uint64_t)>& fill) const {
  const std::uint64_t hash = map_.hash_of(key);
  const std::uint32_t stripe = map_.stripe_of(hash);
  const std::uint64_t row = rows_.next_row(pool);
  fill(row);
  if (map_.splits != nullptr && map_.splits_of(stripe).buckets() == 0)
    map_.splits[stripe].store({1}, std::memory_order_release);
  Bucket& bucket = map_.buckets[map_.bucket_of(hash)];
  Edit edit(writer, *stripes_);
  rows_.take(edit, pool);
  link(edit, bucket, {key, row});
  edit.apply();
  assert(is_in_order(bucket, key, true));
  if (map_.splits != nullptr) split_if_due(writer, stripe);
}

bool KeyIndex::erase(Writer& writer, std::uint64_t key, RowSupply::Cause cause) const {
  const auto [bucket, row] = search(key);
  if (row == kAbsent) return false;
  const std::size_t pool = RowSupply::pool_of(writer);
  writer.lock_inner(pool);
  const ScopeExit unlock([&] { writer.unlock_inner(pool); });
  Edit edit(writer, *stripes_);
  unlink(edit, *bucket, {key, row});
  rows_.give_back(edit, pool, row, cause);
  if (usage_ != nullptr) edit.store(usage_ + row, {});
  edit.apply();
  assert(is_in_order(*bucket, key, false));
  return true;
}

std::uint64_t KeyIndex::count(const Caller& caller) const {
  for (std::size_t pool = 0; pool < RowSupply::kPools; ++pool)
    static_cast<void>(stripes_->await_unlocked(stripes_->inner_lock(pool), caller));
  return rows_.key_count();
}

std::vector<std::uint64_t> KeyIndex::sorted_keys(const Caller& caller) const {
  std::vector<std::uint64_t> keys;
  for_each(caller, [&](std::uint64_t key) { keys.push_back(key); });
  std::ranges::sort(keys);
  return keys;
}

// A key stays among the buckets of its stripe whose numbers are equal modulo a power of two, if the
// stripe has split that many off. So each such family is read at one instant.
void KeyIndex::for_each(const Caller& caller,
                        const std::function<void(std::uint64_t)>& visit) const {
  boost::container::small_vector<Entry, 32> found;
  std::vector<bool> is_visited;
  const auto read = [&](std::uint64_t stripe, const auto& collect_all) {
    const auto from_the_start = [&] {
      found.clear();
      collect_all();
    };
    stripes_->read_stably(stripe, caller, std::cref(from_the_start));
    for (const auto& [key, row] : found) {
      if (row >= is_visited.size()) is_visited.resize(std::max(row + 1, rows_.used()));
      if (is_visited[row]) continue;
      is_visited[row] = true;
      visit(key);
    }
  };
  if (map_.splits == nullptr) {
    for (std::uint64_t number = 0; number < map_.bucket_count; ++number)
      read(number & map_.stripe_mask, [&] { collect(map_.buckets[number], found); });
    return;
  }
  std::vector<std::uint32_t> families(kStripesIfGrowing);
  for (std::uint32_t stripe = 0; stripe < families.size(); ++stripe)
    families[stripe] = std::bit_floor(std::max(map_.splits_of(stripe).buckets(), 2U) - 1);
  for (std::uint32_t family = 0, most = std::ranges::max(families); family < most; ++family) {
    for (std::uint32_t stripe = 0; stripe < families.size(); ++stripe) {
      if (family >= families[stripe]) continue;
      read(stripe, [&] {
        for (std::uint32_t at = family; at < map_.splits_of(stripe).buckets();
             at += families[stripe])
          collect(map_.buckets[map_.bucket_at(at, stripe)], found);
      });
    }
  }
}

}  // namespace mvd::core
