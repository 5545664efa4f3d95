// The calls that only a keyed table has, and what its other calls share.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/shard.h"

namespace mvd::core {

// That their strings take, if they have any.
std::uint64_t cells_for(const Store& store, const Ids& keys);

// Throws MVD_FULL unless those of the keys that are new fit.
void check_room(const Store& store, const Ids& keys, const Caller& caller);

// Packs as many as fit, and returns how many bytes all take.
std::uint64_t list_keys(const Store& store, std::span<std::byte> packed, const Caller& caller);

// The same for the counts of the keys that wait, in one of so many groups; it returns how many.
inline constexpr std::uint64_t kWaitingGroups = 64;
std::uint64_t list_waiting(const Store& store, std::uint64_t group,
                           std::span<std::uint64_t> counts);

void admit_keys(const Shard& shard, const Ids& keys, const Caller& caller);

// The same keys, for a call that skips absent ones. No buffer bounds the length of a range, so a
// long one becomes a list, in `listed`, of the table's keys within it.
mvd_rows bounded_keys(const KeyIndex& index, const mvd_rows& keys,
                      std::vector<std::uint64_t>& listed, const Caller& caller);

// Of checked keys; returns how many were there.
std::uint64_t erase_keys(const Shard& shard, const mvd_rows& keys, const Caller& caller);

// Get, set or add, with the loops for this CPU.
void run_keyed(const Store& store, Verb verb, const Batch& batch, const Caller& caller);

}  // namespace mvd::core
