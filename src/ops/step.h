// Applying a table's optimizer.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>

#include "ops/bags.h"
#include "ops/shard.h"

namespace mvd::core {

// Checked mvd_step_options.
struct Method {
  bool operator==(const Method&) const = default;

  Parameters parameters;
  std::uint64_t worker;
  bool merge;
  bool check_finite;
};

// `parameters` stand in for what the options leave out, and `worker` for their worker.
Method checked_method(const Schema& shard, const mvd_step_options& options,
                      const Parameters& parameters, std::int64_t worker);

// Each throws if the gradients, which are the call's values, cannot be used; neither touches a row.
void check_step(const Schema& shard, const Call& call, const Method& method, unsigned threads);
// `bound` is bound_of_squares of memory that has the gradients in it.
void check_step(const Schema& shard, const Bags& bags, const std::byte* gradients,
                const Method& method, double bound);
double bound_of_squares(mvd_type type, const std::byte* values, std::size_t count,
                        unsigned threads);

// The bytes that stepping so many elements reads and writes.
std::uint64_t step_bytes(const Schema& shard, std::uint64_t elements);

void step(const Shard& shard, const Call& call, const Method& method, const Caller& caller,
          unsigned threads);
void step(const Shard& shard, const Bags& bags, const std::byte* gradients, const Method& method,
          const Caller& caller, unsigned threads);

}  // namespace mvd::core
