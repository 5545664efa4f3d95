// The calls that only a keyed table has, and what its other calls share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/shard.h"

namespace mvd::core {

// Throws as check_keyed does.
const KeyIndex& index_of(const Shard& shard, const char* action);

// Calls work(position of the first, keys, locations) for as many keys at a time as Locations holds.
template <class Work>
void for_each_chunk(const KeyIndex& index, const Ids& keys, const Work& work) {
  Locations locations;
  for (std::size_t first = 0; first < keys.count; first += Locations::kMost) {
    const Ids some = keys.slice(first, std::min(Locations::kMost, keys.count - first));
    index.locate(some, locations);
    work(first, some, locations);
  }
}

// Throws MVD_FULL unless those of the keys that are new fit.
void check_room(const Shard& shard, const Ids& keys, const Caller& caller);

// Copies a piece of the key's record, given as for row 0, whoever else writes. False if it is
// absent.
bool read_record(const Shard& shard, std::uint64_t key, Extent piece, std::byte* out,
                 const Caller& caller);

// Inserts the key, whose stripe the writer holds, with these pieces from its redo buffer. Their
// offsets are as for row 0; all else in the new record is zero. If it throws, it releases the
// stripe.
void insert_record(const Shard& shard, Writer& writer, std::uint64_t key,
                   std::span<const Extent> pieces);

// Stores as many as fit, and returns how many there are.
std::uint64_t list_keys(const Shard& shard, std::span<std::uint64_t> keys, const Caller& caller);

// The same keys, for a call that skips absent ones. No buffer bounds the length of a range, so a
// long one becomes a list, in `listed`, of the table's keys within it.
mvd_rows bounded_keys(const KeyIndex& index, const mvd_rows& keys,
                      std::vector<std::uint64_t>& listed, const Caller& caller);

// Returns how many were there.
std::uint64_t erase_keys(const Shard& shard, const mvd_rows& keys, const Caller& caller);

// Get, set or add, with the loops for this CPU.
void run_keyed(const Shard& shard, Verb verb, const Batch& batch, const Caller& caller);

}  // namespace mvd::core
