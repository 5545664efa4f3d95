// The hot loops: locks and kernels put together, for each SIMD target, verb and width.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "memory/stripes.h"
#include "table/ids.h"
#include "table/layout.h"

namespace mvd::core {

enum class Verb : std::uint8_t { kGet, kSet, kAdd };

// Whole rows, none of them cut into chunks.
struct Batch {
  Ids ids;
  const std::size_t* positions;  // which row of `values` goes with each id; null if in order
  std::byte* values;
  std::uint8_t* found = nullptr;  // for a keyed Get
};

// Consecutive bytes of the table, over consecutive blocks.
struct Run {
  std::uint64_t block;
  std::uint64_t skipped;  // bytes of that first block that lie before the run
  std::uint64_t offset;
  std::uint64_t bytes;
  std::byte* values;
  bool streaming;  // a Get whose result is too large for the cache
};

struct RowLoops {
  // Indexed by Verb. A hogwild table is one whose Stripes has no words.
  std::array<void (*)(const Layout&, const Stripes&, const Batch&, const Caller&), 3> batch;
  std::array<void (*)(const Layout&, const Stripes&, const Run&, const Caller&), 3> run;
  std::uint64_t (*largest_id)(const Ids&);  // as unsigned numbers
  const char* target;
};

// The loops for this CPU.
RowLoops row_loops_for(const Spec& spec);

}  // namespace mvd::core
