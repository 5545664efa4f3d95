#include "ops/keyed.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace mvd::core {

namespace {

// With their repeats.
std::vector<std::uint64_t> absent_among(const Store& store, const Ids& keys, const Caller& caller) {
  std::vector<std::uint64_t> absent;
  store.index()->locate(keys, Intent::kRead,
                        [&](std::size_t /*first*/, const Ids& some, const Locations& locations) {
                          for (std::size_t i = 0; i < some.count; ++i) {
                            if (locations.words[i] != Located::kUnknown) [[likely]]
                              continue;
                            if (!store.read(some[i], caller, [](const RecordView&) {}))
                              absent.push_back(some[i]);
                          }
                        });
  return absent;
}

// Each once, and with `admission`, only those that these writes admit.
void keep_inserted(const KeyIndex& index, const Admission* admission,
                   std::vector<std::uint64_t>& keys) {
  std::ranges::sort(keys);
  auto kept = keys.begin();
  for (auto first = keys.begin(), end = first; first != keys.end(); first = end) {
    while (end != keys.end() && *end == *first) ++end;
    if (admission == nullptr || admission->is_due_within(index.word_of(*first), end - first))
      *kept++ = *first;
  }
  keys.erase(kept, keys.end());
}

void check_room(const Store& store, const Ids& keys, const Admission* admission,
                const Caller& caller) {
  if (store.spec().evicts()) return;
  const KeyIndex& index = *store.index();
  const RowSupply& rows = index.rows();
  const auto fits = [&](std::uint64_t held, const Ids& more) {
    const KeyText* const text = index.text();
    return held + more.count <= rows.ready() &&
           (text == nullptr || text->taken() + cells_for(store, more) <= text->ready());
  };
  if (fits(rows.used(), keys)) return;
  const std::uint64_t held = rows.key_count();
  if (fits(held, keys)) return;

  // Counted after `held` was, so that a key which another call inserts meanwhile is not both.
  std::vector<std::uint64_t> absent = absent_among(store, keys, caller);
  if (fits(held, {absent.data(), absent.size()})) return;
  keep_inserted(index, admission, absent);
  store.make_room(std::min(held, index.count(caller)) + absent.size(), absent.size(), caller);
  if (const std::uint64_t cells = cells_for(store, {absent.data(), absent.size()}))
    store.make_room_for_text(cells, caller);
}

}  // namespace

std::uint64_t cells_for(const Store& store, const Ids& keys) {
  std::uint64_t cells = 0;
  for (std::size_t i = 0; store.spec().has_strings() && i < keys.count; ++i)
    cells += KeyText::cells_for(string_key(keys[i]).text.size());
  return cells;
}

void check_room(const Store& store, const Ids& keys, const Caller& caller) {
  check_room(store, keys, store.index()->admission(), caller);
}

void admit_keys(const Shard& shard, const Ids& keys, const Caller& caller) {
  check_room(shard, keys, nullptr, caller);
  shard.count(Verb::kSet, keys.count, caller);
  const PlaneSet values = RecordFormat(shard.layout()).planes(RecordFormat::Values::kWith);
  const Store::Fill keep = [](const Change& change) {
    std::memcpy(change.to[0], change.from[0], change.bytes);
  };
  for (const std::uint64_t key : absent_among(shard, keys, caller))
    shard.update(key, values, IfAbsent::kAdmit, caller, keep);
}

std::uint64_t list_keys(const Store& store, std::span<std::byte> packed, const Caller& caller) {
  std::uint64_t bytes = 0;
  PackedKeys one;
  store.index()->for_each(caller, [&](std::uint64_t key) {
    one.clear();
    pack_key(store.spec(), key, one);
    if (bytes + one.size() <= packed.size()) std::ranges::copy(one, &packed[bytes]);
    bytes += one.size();
  });
  return bytes;
}

std::uint64_t list_waiting(const Store& store, std::uint64_t group,
                           std::span<std::uint64_t> counts) {
  std::uint64_t found = 0;
  for (std::size_t part = group; part < Admission::kParts; part += kWaitingGroups) {
    store.index()->admission()->list(part, [&](std::uint64_t count) {
      if (found < counts.size()) counts[found] = count;
      ++found;
    });
  }
  return found;
}

mvd_rows bounded_keys(const KeyIndex& index, const mvd_rows& keys,
                      std::vector<std::uint64_t>& listed, const Caller& caller) {
  if (has_ids(keys) || keys.count <= index.rows().ready()) return keys;
  index.for_each(caller, [&](std::uint64_t key) {
    if (key - keys.first < keys.count) listed.push_back(key);
  });
  return mvd_unsigned_ids64(listed.data(), listed.size());
}

std::uint64_t erase_keys(const Shard& shard, const mvd_rows& keys, const Caller& caller) {
  std::vector<std::uint64_t> listed;
  const mvd_rows bounded = bounded_keys(*shard.index(), keys, listed, caller);
  shard.count(Verb::kSet, bounded.count, caller);
  return shard.erase(as_ids(bounded), caller);
}

}  // namespace mvd::core
