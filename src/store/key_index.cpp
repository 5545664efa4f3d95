#include "store/key_index.h"

#include <boost/align/align_up.hpp>
#include <boost/container/small_vector.hpp>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/scope_exit.h"
#include "store/string_keys.h"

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

std::uint64_t splits_offset(const Layout& layout) {
  return KeyIndex::inner_locks(layout) * kCacheLine;
}

std::uint64_t buckets_offset(const Layout& layout) {
  return splits_offset(layout) + (layout.grows ? KeyIndex::kStripesIfGrowing * sizeof(Splits) : 0);
}

}  // namespace

std::size_t KeyIndex::inner_locks(const Layout& layout) {
  if (layout.lines > 0) return Admission::kFirstLock + Admission::kLocks;
  return layout.cells > 0 ? KeyText::kLock + 1 : RowSupply::kLocks;
}

// The inner locks, each stripe's splits and the buckets; the nodes; any strings' heads and cells;
// and any keys that wait. A lookup that fails reads the first node and the first head.
KeyIndex::Extents KeyIndex::extents_for(const Layout& layout, const Room& room) {
  Extents extents;
  std::uint64_t offset = 0;
  const auto append = [&](const auto& bytes_for) {
    extents.push_back({offset, bytes_for(room)});
    offset = boost::alignment::align_up(offset + bytes_for(layout.most()), kCacheLine);
  };
  const auto rows_of = [](const Room& some) { return std::max<std::uint64_t>(some.rows, 1); };
  append([&](const Room& some) {
    return buckets_offset(layout) + buckets_for(layout, some.rows) * sizeof(Bucket);
  });
  append([&](const Room& some) { return rows_of(some) * sizeof(Node); });
  if (layout.cells > 0) {
    append([&](const Room& some) { return rows_of(some) * KeyText::kCellBytes; });
    append([&](const Room& some) { return (some.cells + 1) * KeyText::kCellBytes; });
  }
  if (layout.lines > 0) append([](const Room& some) { return Admission::bytes_for(some.lines); });
  return extents;
}

KeyMap KeyIndex::map_of(const Stripes& stripes, const Layout& layout, std::uint64_t salt) {
  std::byte* const start = stripes.data + layout.index_offset;
  return {
      .buckets = reinterpret_cast<Bucket*>(start + buckets_offset(layout)),
      .nodes = reinterpret_cast<Node*>(start + extents_for(layout, {})[1].offset),
      .splits = layout.grows ? reinterpret_cast<std::atomic<Splits>*>(start + splits_offset(layout))
                             : nullptr,
      .bucket_count = static_cast<std::uint32_t>(layout.grows ? buckets_in_stripe_for(layout.rows)
                                                              : buckets_for(layout, layout.rows)),
      .stripe_mask = static_cast<std::uint32_t>(stripes.mask),
      .capacity = static_cast<std::uint32_t>(layout.rows),
      .salt = salt};
}

KeyIndex::KeyIndex(const Stripes& stripes, const Spec& spec, const Layout& layout,
                   std::uint64_t salt)
    : stripes_(&stripes),
      map_(map_of(stripes, layout, salt)),
      rows_(stripes, map_, layout.row_bytes),
      marks_(stripes.data + layout.marks_offset),
      usage_(layout.has_usage ? reinterpret_cast<Usage*>(stripes.data + layout.usage_offset)
                              : nullptr) {
  if (!spec.has_strings() && !spec.admits()) return;
  std::vector<std::byte*> parts;
  for (const Extent& part : extents_for(layout, {}))
    parts.push_back(stripes.data + layout.index_offset + part.offset);
  if (spec.has_strings()) text_.emplace(stripes, parts.at(2), parts.at(3), layout.cells);
  if (spec.admits()) admission_.emplace(parts.back(), spec.admit_after, layout.lines);
}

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

template <class IsMeant>
std::uint64_t KeyIndex::row_in(const Bucket& bucket, std::uint64_t word,
                               const IsMeant& is_meant) const {
  for (std::size_t way = 0; way < Bucket::kWays; ++way) {
    if (bucket.keys[way] != word) continue;
    const std::uint64_t row = map_.row_of(bucket.links[way]);
    if (row == kAbsent || is_meant(row)) return row;
  }
  return walk(bucket,
              [&](std::uint64_t row) { return map_.nodes[row].key == word && is_meant(row); });
}

// With no row, the bucket is where the word belongs.
template <class IsMeant>
KeyIndex::Place KeyIndex::search(std::uint64_t word, const IsMeant& is_meant) const {
  const std::uint64_t hash = map_.hash_of(word);
  Bucket& own = map_.buckets[map_.bucket_of(hash)];
  const std::uint64_t row = row_in(own, word, is_meant);
  if (row != kAbsent || map_.splits == nullptr) return {&own, row};
  const std::uint32_t stripe = map_.stripe_of(hash);
  if (const Splits splits = map_.splits_of(stripe);
      splits.is_unfinished() && splits.buckets() > 1) {
    Bucket& parent = map_.buckets[map_.bucket_among(splits.buckets() - 1, hash)];
    if (const std::uint64_t left = row_in(parent, word, is_meant); left != kAbsent)
      return {&parent, left};
  }
  return {&own, kAbsent};
}

KeyIndex::Place KeyIndex::search(std::uint64_t key) const {
  return search(word_of(key),
                [&](std::uint64_t row) { return !text_ || text_->is(row, string_key(key).text); });
}

// A string that another one's word has led astray is left to find().
void KeyIndex::locate_strings(const Ids& keys, Locations& locations) const {
  std::array<std::uint64_t, Locations::kMost> words;
  for (std::size_t i = 0; i < keys.count; ++i) words[i] = string_key(keys[i]).hash;
  core::locate(map_, *stripes_, {words.data(), keys.count}, locations);
  const KeyText& texts = *text();
  for (std::size_t i = 0; i < keys.count; ++i) texts.expect_head(locations.rows[i]);
  for (std::size_t i = 0; i < keys.count; ++i) texts.expect_rest(locations.rows[i]);
  for (std::size_t i = 0; i < keys.count; ++i) {
    if (!texts.is(locations.rows[i], string_key(keys[i]).text))
      locations.words[i] = Located::kUnknown;
  }
}

// The invariants, as far as one bucket shows them.
bool KeyIndex::is_in_order(const Bucket& bucket, Entry entry, bool is_there) const {
  std::vector<Entry> entries;
  collect(bucket, entries);
  const auto is_same = [&](Entry other) {
    return text_ ? other.row == entry.row : other.word == entry.word;
  };
  return std::ranges::count_if(entries, is_same) == (is_there ? 1 : 0) &&
         std::ranges::is_partitioned(bucket.links, [](Link link) { return link != 0; });
}

// It takes up to two of the edit's stores.
void KeyIndex::link(Edit& edit, Bucket& bucket, Entry entry) const {
  Bucket entries = bucket;
  const auto link = static_cast<Link>(entry.row + 1);
  const auto way =
      static_cast<std::size_t>(std::ranges::find(entries.links, 0) - entries.links.begin());
  if (way < Bucket::kWays) {
    entries.keys[way] = entry.word;
    entries.links[way] = link;
    edit.store(map_.nodes + entry.row, {entry.word, 0});
  } else {
    edit.store(map_.nodes + entry.row,
               {entry.word, std::exchange(entries.links[Bucket::kChain], link)});
  }
  edit.store(&bucket, entries);
}

// It takes one.
void KeyIndex::unlink(Edit& edit, Bucket& bucket, Entry entry) const {
  Bucket entries = bucket;
  const auto way = static_cast<std::uint32_t>(
      std::find(entries.links.begin(), entries.links.begin() + Bucket::kWays, entry.row + 1) -
      entries.links.begin());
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
      if (!moves(entry.word)) continue;
      Edit edit(writer, *stripes_);
      unlink(edit, parent, entry);
      link(edit, child, entry);
      edit.apply();
      assert(is_in_order(parent, entry, false) && is_in_order(child, entry, true));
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

void KeyIndex::split_if_due(Writer& writer, std::uint32_t stripe, std::uint64_t due) const {
  const Splits splits = map_.splits_of(stripe);
  if (splits.is_unfinished()) return finish_split(writer, stripe);
  if (splits.buckets() == 0 || splits.buckets() >= due) return;
  map_.splits[stripe].store({(splits.buckets() + 1) | Splits::kUnfinished},
                            std::memory_order_release);
  finish_split(writer, stripe);
}

void KeyIndex::split_ahead(std::uint64_t rows, const Caller& caller) const {
  constexpr std::uint32_t kStripesAhead = 16;
  for (std::uint64_t due = std::max<std::uint64_t>(buckets_in_stripe_for(rows_.used()), 2);
       due <= buckets_in_stripe_for(rows); ++due) {
    Writer writer(*stripes_, caller);  // anew, so that a pause need not wait for all rounds
    for (std::uint32_t stripe = 0; stripe < kStripesIfGrowing; ++stripe) {
      const Bucket& soon =
          split_of(static_cast<std::uint32_t>(due), (stripe + kStripesAhead) % kStripesIfGrowing)
              .parent;
      if (const std::uint64_t row = map_.row_of(soon.links[Bucket::kChain]); row != kAbsent)
        prefetch<Intent::kRead>(map_.nodes + row);
      writer.lock(stripe);
      const ScopeExit unlock([&] { writer.unlock(); });
      split_if_due(writer, stripe, due);
    }
  }
}

KeyIndex::Reserved KeyIndex::reserve(Writer& writer, std::uint64_t key) const {
  const std::optional<std::size_t> pool = rows_.reserve(writer);
  if (!pool) return {0, Lack::kRow};
  bool is_kept = false;
  const ScopeExit unlock([&] {
    if (!is_kept) writer.unlock_inner(*pool);
  });
  is_kept = !text_ || text_->assign(writer, rows_.next_row(*pool), string_key(key).text);
  return {static_cast<std::uint32_t>(*pool), is_kept ? Lack::kNothing : Lack::kCells};
}

void KeyIndex::insert(Writer& writer, std::size_t pool, std::uint64_t key,
                      const std::function<void(std::uint64_t)>& fill) const {
  const Entry entry = {word_of(key), rows_.next_row(pool)};
  const std::uint64_t hash = map_.hash_of(entry.word);
  const std::uint32_t stripe = map_.stripe_of(hash);
  marks_.set(entry.row);
  fill(entry.row);
  if (map_.splits != nullptr && map_.splits_of(stripe).buckets() == 0)
    map_.splits[stripe].store({1}, std::memory_order_release);
  Bucket& bucket = map_.buckets[map_.bucket_of(hash)];
  Edit edit(writer, *stripes_);
  rows_.take(edit, pool);
  link(edit, bucket, entry);
  edit.apply();
  assert(is_in_order(bucket, entry, true));
  // A stripe gets three insertions for each bucket that it is due, so one at a time keeps up.
  if (map_.splits != nullptr) split_if_due(writer, stripe, buckets_in_stripe_for(rows_.used()));
  if (admission_) admission_->forget(writer, entry.word);
}

void KeyIndex::remove(Writer& writer, Bucket& bucket, Entry entry, RowSupply::Cause cause) const {
  const std::size_t pool = RowSupply::pool_of(writer);
  const InnerLock lock(writer, pool);
  marks_.set(entry.row);
  Edit edit(writer, *stripes_);
  unlink(edit, bucket, entry);
  rows_.give_back(edit, pool, entry.row, cause);
  if (usage_ != nullptr) edit.store(usage_ + entry.row, {});
  edit.apply();
  assert(is_in_order(bucket, entry, false));
  if (text_) text_->clear(writer, entry.row);
}

bool KeyIndex::erase(Writer& writer, std::uint64_t key) const {
  const auto [bucket, row] = search(key);
  if (row != kAbsent) remove(writer, *bucket, {word_of(key), row}, RowSupply::Cause::kErased);
  return row != kAbsent;
}

void KeyIndex::evict(Writer& writer, std::uint64_t word, std::uint64_t row) const {
  const Place place = search(word, [&](std::uint64_t found) { return found == row; });
  if (place.row != kAbsent) remove(writer, *place.bucket, {word, row}, RowSupply::Cause::kEvicted);
}

bool KeyIndex::has_word_in(std::uint64_t row, std::uint64_t word) const {
  return search(word, [&](std::uint64_t found) { return found == row; }).row != kAbsent;
}

Room KeyIndex::ready() const {
  return {rows_.ready(), text_ ? text_->ready() : 0, admission_ ? admission_->ready() : 0};
}

void KeyIndex::set_ready(const Room& room) const {
  rows_.set_ready(room.rows);
  if (text_) text_->set_ready(room.cells);
  if (admission_) admission_->set_ready(room.lines);
}

std::uint64_t KeyIndex::count(const Caller& caller) const {
  for (std::size_t pool = 0; pool < RowSupply::kPools; ++pool)
    static_cast<void>(stripes_->await_unlocked(stripes_->inner_lock(pool), caller));
  return rows_.key_count();
}

// A key stays among the buckets of its stripe whose numbers are equal modulo a power of two, if the
// stripe has split that many off.
template <class Read>
void KeyIndex::for_each_family(const Read& read) const {
  if (map_.splits == nullptr) {
    for (std::uint64_t number = 0; number < map_.bucket_count; ++number)
      read(number & map_.stripe_mask,
           [&](auto& entries) { collect(map_.buckets[number], entries); });
    return;
  }
  std::vector<std::uint32_t> families(kStripesIfGrowing);
  for (std::uint32_t stripe = 0; stripe < families.size(); ++stripe)
    families[stripe] = std::bit_floor(std::max(map_.splits_of(stripe).buckets(), 2U) - 1);
  for (std::uint32_t family = 0, most = std::ranges::max(families); family < most; ++family) {
    for (std::uint32_t stripe = 0; stripe < families.size(); ++stripe) {
      if (family >= families[stripe]) continue;
      read(stripe, [&](auto& entries) {
        for (std::uint32_t at = family; at < map_.splits_of(stripe).buckets();
             at += families[stripe])
          collect(map_.buckets[map_.bucket_at(at, stripe)], entries);
      });
    }
  }
}

// Each family is read at one instant, so that no key moves unseen.
void KeyIndex::for_each(const Caller& caller,
                        const std::function<void(std::uint64_t)>& visit) const {
  boost::container::small_vector<Entry, 32> found;
  std::vector<std::string> texts;
  std::vector<bool> is_visited;
  for_each_family([&](std::uint64_t stripe, const auto& collect_family) {
    const auto from_the_start = [&] {
      found.clear();
      collect_family(found);
      if (!text_) return;
      texts.resize(std::max(texts.size(), found.size()));
      for (const Entry entry : found) text_->expect_head(entry.row);
      for (std::size_t i = 0; i < found.size(); ++i) text_->read(found[i].row, texts[i]);
    };
    stripes_->read_stably(stripe, caller, std::cref(from_the_start));
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto [word, row] = found[i];
      if (row >= is_visited.size()) is_visited.resize(std::max(row + 1, rows_.used()));
      if (is_visited[row]) continue;
      is_visited[row] = true;
      visit(text_ ? StringKey{texts[i], word}.id() : word);
    }
  });
}

}  // namespace mvd::core
