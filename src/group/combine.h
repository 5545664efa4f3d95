// The hot loops of allreduce, for each SIMD target.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <span>

namespace mvd::core {

// Every rank's values, to be combined in order of rank.
struct Combination {
  std::byte* theirs;  // rank 0's; those of the next rank lie `stride` bytes on
  std::size_t stride;
  std::size_t ranks;
  std::size_t own_rank;
  std::byte* own;  // in place of this rank's. It gets the result
  std::size_t bytes;
  bool answers;  // the result replaces the others' values too
};

using Combiner = void (*)(const Combination&);

struct Combiners {
  Combiner (*of)(mvd_type, mvd_reduction);
  // Copies the start of a mailbox to `taken`, and `given` into it.
  void (*swap)(std::byte* mailbox, std::span<std::byte> taken, std::span<std::byte> given);
};

Combiners combiners_for_this_cpu();

}  // namespace mvd::core
