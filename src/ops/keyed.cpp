#include "ops/keyed.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace mvd::core {

void check_room(const Store& store, const Ids& keys, const Caller& caller) {
  const KeyIndex& index = *store.index();
  std::uint64_t room = index.capacity() - index.recent_count();
  if (keys.count <= room) return;

  // Counted after `room` was, so that a key which another call inserts meanwhile is not both.
  std::vector<std::uint64_t> absent;
  index.locate(keys, [&](std::size_t /*first*/, const Ids& some, const Locations& locations) {
    for (std::size_t i = 0; i < some.count; ++i) {
      if (locations.words[i] != Located::kUnknown) [[likely]]
        continue;
      if (!store.read(some[i], caller, [](const RecordView&) {})) absent.push_back(some[i]);
    }
  });
  if (absent.size() <= room) return;
  std::ranges::sort(absent);
  const auto distinct =
      static_cast<std::size_t>(std::unique(absent.begin(), absent.end()) - absent.begin());
  room = std::max(room, index.capacity() - index.count(caller));
  if (distinct > room) {
    fail(MVD_FULL,
         "table '{}' is full: {} has room for {} more of its {} keys, and the call brings {}; "
         "erase keys, or create it with more rows",
         store.name(), store.spec().share.shards > 1 ? "the shard that the keys belong on" : "it",
         room, index.capacity(), distinct);
  }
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
  if (has_ids(keys) || keys.count <= index.capacity()) return keys;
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
