// Applying a table's optimizer, and reading and writing its state.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <string_view>

#include "group/launch.h"
#include "ops/bags.h"
#include "ops/shard.h"

namespace mvd::core {

// Checked mvd_step_options.
struct Method {
  Parameters parameters;
  std::uint64_t worker;
  bool merge;
  bool check_finite;
};

// `parameters` and the launch stand in for what the options leave out.
Method checked_method(const Schema& shard, const mvd_step_options& options,
                      const Parameters& parameters, const Launch& launch);

// Which of the table's states belongs to the worker that is given, or else to the launcher's rank.
std::uint64_t checked_worker(const Schema& shard, const std::int32_t* given, const Launch& launch);

// Each throws if the gradients, which are the call's values, cannot be used; neither touches a row.
void check_step(const Schema& shard, const Call& call, const Method& method, unsigned threads);
void check_step(const Schema& shard, const Bags& bags, const std::byte* gradients,
                const Method& method, unsigned threads);

// The bytes that stepping so many elements reads and writes.
std::uint64_t step_bytes(const Schema& shard, std::uint64_t elements);

void step(const Shard& shard, const Call& call, const Method& method, const Caller& caller,
          unsigned threads);
void step(const Shard& shard, const Bags& bags, const std::byte* gradients, const Method& method,
          const Caller& caller, unsigned threads);

// Where a part of a checked worker's state is, for row 0. Throws unless the call can get or set
// it, as its verb says.
struct StatePart {
  Extent piece;
  bool is_per_row;
};
StatePart checked_state(const Schema& shard, std::string_view name, std::uint64_t worker,
                        const Call& call);

// Checks the call, and reads that part of a checked worker's state into its buffer.
void get_state(const Shard& shard, std::string_view name, std::uint64_t worker, const Call& call,
               const Caller& caller);
// The same, to write it.
void set_state(const Shard& shard, std::string_view name, std::uint64_t worker, const Call& call,
               const Caller& caller);

void check_reset(const Schema& shard, const mvd_rows& rows);
// Checks that, and clears all state of the rows.
void reset_state(const Shard& shard, const mvd_rows& rows, const Caller& caller);

// Whether the optimizer keeps earlier weights, which mean nothing once a row has been replaced.
inline bool has_backups(const Schema& shard) {
  return shard.layout().parts > 0 && shard.spec().optimizer()->has_backups;
}
// Every worker's, of checked rows.
void clear_backups(const Shard& shard, const mvd_rows& rows, const Caller& caller);

}  // namespace mvd::core
