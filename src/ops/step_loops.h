// The hot loops of a step, for each SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/repeats.h"
#include "ops/step.h"

namespace mvd::core {

// What each row's gradient is made from.
struct StepInput {
  const Method& method;
  const std::byte* gradients;
  // For a step by rows:
  Repeats repeats = {};
  const Bags* bags = nullptr;             // null if each id has a gradient of its own
  const std::uint32_t* bag_of = nullptr;  // for each entry
};

struct StepJob : StepInput {
  const Shard& shard;
  const Caller& caller;
  bool has_far_gradients = false;   // too many to stay in the L2 cache
  bool is_range = false;            // of a matrix or an array
  std::uint64_t first_element = 0;  // of an array's range
};

// Steps the job's distinct ids, or the array's elements, from `begin` up to `end`.
void run_step(const StepJob& job, std::uint64_t begin, std::uint64_t end);

// Adds the gradient of each bag to the sums of its ids, which are rows of the shard's width.
void add_by_place(const Shard& shard, const Bags& bags, const std::byte* gradients,
                  const Places& places, std::byte* sums);

// At least 1, and at least the square of each value; not finite if one of those is not. It takes
// one instruction for each vector.
double bound_of_squares(mvd_type type, const void* values, std::size_t count);

// A gradient, as the optimizer would get it, whose square is not finite.
struct Overflow {
  std::uint64_t id;
  std::size_t column;
  double gradient;
};
std::optional<Overflow> find_overflow(const Spec& spec, const StepInput& input);

}  // namespace mvd::core
