// Reading and writing an optimizer's state. No training loop does, so it goes record by record.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <string_view>

#include "ops/shard.h"

namespace mvd::core {

// Which of the table's states belongs to a worker. Throws if none does.
std::uint64_t checked_worker(const Schema& table, std::int64_t worker);

// Throws unless the call can get or set the part of the state that has the name, as its verb says.
void check_state(const Schema& table, std::string_view part, const Call& call);
// Of a checked call and worker.
void move_state(const Shard& shard, std::string_view part, std::uint64_t worker, const Call& call,
                const Caller& caller);

void check_reset(const Schema& table, const mvd_rows& rows);
// Clears all state of checked rows.
void reset_state(const Shard& shard, const mvd_rows& rows, const Caller& caller);

// Whether the optimizer keeps earlier weights, which mean nothing once a row has been replaced.
inline bool has_backups(const Schema& table) {
  return table.layout().parts > 0 && table.spec().optimizer()->has_backups;
}
// Every worker's, of checked rows.
void clear_backups(const Store& store, const mvd_rows& rows, const Caller& caller);

}  // namespace mvd::core
