// The inner loops of Get, set and Add, for each SIMD target, verb and width.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/look_ahead.h"
#include "store/ids.h"
#include "store/store.h"

namespace mvd::core {

// Whole rows, none of them cut into chunks.
struct Batch {
  Ids ids;
  const std::size_t* positions;  // which row of `values` goes with each id; null if in order
  std::byte* values;
  std::uint8_t* found = nullptr;  // for a keyed Get
  unsigned plan = Distances::kUsualPlan;
};

using MoveBatch = void (*)(const Store&, const Batch&, const Caller&);
// `streams` is for a Get whose result is too large for the cache.
using MoveRun = void (*)(const Store&, Run, std::byte* values, bool streams, const Caller&);

// All that a call for one row reads. Its loops end in tail calls and throw nothing, so that they
// need no stack frame; what is rare is left to the two functions of whoever made this.
struct RowPath {
  using Loop = mvd_status (*)(const RowPath&, std::uint64_t id, std::byte*, ClientId) noexcept;

  [[nodiscard]] bool is_current() const { return store->is_current(*control); }

  const Store* store;
  const Control* control;
  mvd_status (*wait_and_move)(const RowPath&, std::uint64_t id, std::byte*, Verb) noexcept;
  mvd_status (*report_stale)(const RowPath&) noexcept;  // after a write
};

// The arrays are indexed by Verb.
struct RowLoops {
  std::array<MoveBatch, 3> batch = {};
  std::array<MoveRun, 3> run = {};
  std::array<RowPath::Loop, 3> one = {};
  const char* target = nullptr;
  MoveBatch add_merged = nullptr;  // of a locked table
};

// The loops for this CPU.
RowLoops row_loops_for(const Spec& spec);

}  // namespace mvd::core
