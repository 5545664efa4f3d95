// The hot loops of a step, for each SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/repeats.h"
#include "table/step.h"

namespace mvd::core {

struct StepJob {
  const Shard& shard;
  const Method& method;
  const Caller& caller;
  const std::byte* gradients;
  // For a step by rows:
  Repeats repeats = {};
  const Bags* bags = nullptr;             // null if each id has a gradient of its own
  const std::uint32_t* bag_of = nullptr;  // for each entry
  // For a range of an array:
  bool is_range = false;
  std::uint64_t first_element = 0;
};

// Steps the job's distinct ids, or the array's elements, from `begin` up to `end`.
void run_step(const StepJob& job, std::uint64_t begin, std::uint64_t end);

}  // namespace mvd::core
