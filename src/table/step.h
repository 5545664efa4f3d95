// Applying a table's optimizer, and reading its state.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <string_view>

#include "table/bags.h"
#include "table/shard.h"

namespace mvd::core {

// Checked mvd_step_options.
struct Method {
  Parameters parameters;
  std::uint64_t worker;
  bool merge;
  bool check_finite;
};

// `parameters` and `rank` stand in for what the options leave out.
Method checked_method(const Shard& shard, const mvd_step_options& options,
                      const Parameters& parameters, int rank);

// Throws unless the table has state for that worker.
std::uint64_t checked_worker(const Shard& shard, int worker);

// Each throws if the gradients, which are the call's values, cannot be used; neither touches a row.
void check_step(const Shard& shard, const Call& call, const Method& method);
void check_step(const Shard& shard, const Bags& bags, const std::byte* gradients,
                const Method& method);

// The bytes that stepping so many elements reads and writes.
std::uint64_t step_bytes(const Shard& shard, std::uint64_t elements);

void step(const Shard& shard, const Call& call, const Method& method, const Caller& caller,
          unsigned threads);
void step(const Shard& shard, const Bags& bags, const std::byte* gradients, const Method& method,
          const Caller& caller, unsigned threads);

// Checks the call, and reads that part of the state into its buffer.
void get_state(const Shard& shard, std::string_view name, int worker, const Call& call,
               const Caller& caller);

}  // namespace mvd::core
