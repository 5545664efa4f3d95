#include "ops/keyed.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

void clear_state(const Layout& layout, std::byte* data, std::uint64_t row) {
  for (std::uint64_t worker = 0; worker < layout.states; ++worker) {
    for (std::size_t part = 0; part < layout.parts; ++part) {
      std::memset(data + layout.part_offset(worker, part) + row * layout.row_bytes, 0,
                  layout.row_bytes);
    }
    std::memset(data + layout.row_value_offset(worker, row), 0,
                layout.values_per_row * sizeof(double));
  }
}

}  // namespace

const KeyIndex& index_of(const Shard& shard, const char* action) {
  shard.check_keyed(action);
  return *shard.index();
}

void check_room(const Shard& shard, const Ids& keys, const Caller& caller) {
  const KeyIndex& index = *shard.index();
  std::uint64_t room = index.capacity() - index.recent_count();
  if (keys.count <= room) return;

  // Counted after `room` was, so that a key which another call inserts meanwhile is not both.
  std::vector<std::uint64_t> absent;
  for_each_chunk(index, keys,
                 [&](std::size_t /*first*/, const Ids& some, const Locations& locations) {
                   for (std::size_t i = 0; i < some.count; ++i) {
                     if (locations.words[i] != Locations::kUnknown) [[likely]]
                       continue;
                     std::byte nothing{};
                     if (!read_record(shard, some[i], {0, 0}, &nothing, caller))
                       absent.push_back(some[i]);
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
         shard.name(), shard.spec().share.shards > 1 ? "the shard that the keys belong on" : "it",
         room, index.capacity(), distinct);
  }
}

bool read_record(const Shard& shard, std::uint64_t key, Extent piece, std::byte* out,
                 const Caller& caller) {
  const KeyIndex& index = *shard.index();
  std::uint64_t row = 0;
  const auto read = [&] {
    row = index.find(key);
    if (row != kAbsent)
      std::memcpy(out, shard.stripes().data + piece.offset + row * piece.bytes, piece.bytes);
  };
  shard.stripes().read_stably(index.stripe_of_key(key), caller, std::cref(read));
  return row != kAbsent;
}

void insert_record(const Shard& shard, Writer& writer, std::uint64_t key,
                   std::span<const Extent> pieces) {
  const Layout& layout = shard.layout();
  std::byte* const data = shard.stripes().data;
  const auto fill = [&](std::uint64_t row) {
    clear_state(layout, data, row);  // of an erased key, or of a writer that died inserting one
    const std::byte* from = writer.redo();
    for (const Extent& piece : pieces) {
      std::memcpy(data + piece.offset + row * piece.bytes, from, piece.bytes);
      from += redo_bytes(piece.bytes);
    }
  };
  try {
    shard.index()->insert(writer, key, std::cref(fill));
  } catch (...) {
    writer.unlock();
    throw;
  }
}

std::uint64_t list_keys(const Shard& shard, std::span<std::uint64_t> keys, const Caller& caller) {
  std::uint64_t count = 0;
  index_of(shard, "list the keys of").for_each(caller, [&](std::uint64_t key) {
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
  const KeyIndex& index = index_of(shard, "erase keys from");
  shard.check_rows(keys);
  std::vector<std::uint64_t> listed;
  const mvd_rows bounded = bounded_keys(index, keys, listed, caller);
  shard.count(Verb::kSet, bounded.count, caller);
  std::uint64_t erased = 0;
  Writer writer(shard.stripes(), caller);
  const auto erase = [&](std::size_t /*first*/, const Ids& some, const Locations& locations) {
    for (std::size_t i = 0; i < some.count; ++i) {
      writer.lock(locations.stripes[i]);
      const ScopeExit unlock([&] { writer.unlock(); });
      if (index.erase(writer, some[i])) ++erased;
    }
  };
  for_each_chunk(index, as_ids(bounded), erase);
  return erased;
}

}  // namespace mvd::core
