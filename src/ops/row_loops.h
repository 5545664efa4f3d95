// The hot loops: locks and kernels put together, for each SIMD target, verb and width.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "shm/stripes.h"
#include "store/ids.h"
#include "store/layout.h"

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

using MoveBatch = void (*)(const Layout&, const Stripes&, const Batch&, const Caller&);

// All that a call for one row reads. Its loops end in tail calls and throw nothing, so that they
// need no stack frame; what is rare is left to the two functions of whoever made this.
struct RowPath {
  using Loop = mvd_status (*)(const RowPath&, std::uint64_t id, std::byte*, ClientId) noexcept;

  [[nodiscard]] bool is_current() const { return stripes.is_current(*control); }

  Stripes stripes;
  const Control* control;
  std::size_t row_bytes;
  unsigned block_shift;
  mvd_status (*wait_and_move)(const RowPath&, std::uint64_t id, std::byte*, Verb) noexcept;
  mvd_status (*report_stale)(const RowPath&) noexcept;  // after a write
};

struct RowLoops {
  // Indexed by Verb. A hogwild table is one whose Stripes has no words.
  std::array<MoveBatch, 3> batch;
  std::array<void (*)(const Layout&, const Stripes&, const Run&, const Caller&), 3> run;
  std::array<RowPath::Loop, 3> one;
  std::uint64_t (*largest_id)(const Ids&);  // as unsigned numbers
  const char* target;
  MoveBatch add_merged = nullptr;  // of a locked table
};

// The loops for this CPU.
RowLoops row_loops_for(const Spec& spec);

}  // namespace mvd::core
