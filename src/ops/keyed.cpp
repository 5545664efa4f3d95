#include "ops/keyed.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace mvd::core {

void check_room(const Store& store, const Ids& keys, const Caller& caller) {
  const KeyIndex& index = *store.index();
  const RowSupply& rows = index.rows();
  if (store.spec().evicts() || rows.used() + keys.count <= rows.ready()) return;
  const std::uint64_t held = rows.key_count();
  if (held + keys.count <= rows.ready()) return;

  // Counted after `held` was, so that a key which another call inserts meanwhile is not both.
  std::vector<std::uint64_t> absent;
  index.locate(keys, Intent::kRead,
               [&](std::size_t /*first*/, const Ids& some, const Locations& locations) {
                 for (std::size_t i = 0; i < some.count; ++i) {
                   if (locations.words[i] != Located::kUnknown) [[likely]]
                     continue;
                   if (!store.read(some[i], caller, [](const RecordView&) {}))
                     absent.push_back(some[i]);
                 }
               });
  if (held + absent.size() <= rows.ready()) return;
  std::ranges::sort(absent);
  const auto distinct =
      static_cast<std::size_t>(std::unique(absent.begin(), absent.end()) - absent.begin());
  store.make_room(std::min(held, index.count(caller)) + distinct, distinct, caller);
}

std::uint64_t list_keys(const Store& store, std::span<std::uint64_t> keys, const Caller& caller) {
  std::uint64_t count = 0;
  store.index()->for_each(caller, [&](std::uint64_t key) {
    if (count < keys.size()) keys[count] = key;
    ++count;
  });
  return count;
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
