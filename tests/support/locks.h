// Ways to catch a writer in the middle of a call, with no help from the library.
#pragma once

#include <mvd/mvd.hpp>

#include <functional>
#include <span>
#include <vector>

#include "ops/shard.h"
#include "support/process.h"

namespace mvd::test {

// Adds 1 to row `id` of a table of floats, and runs `inside` while the row is locked: the values
// lie in a page that faults when it is first read. For use in a child process.
void add_with_pause(const Table& table, std::int64_t id, const std::function<void()>& inside);

// Keys that share a bucket of a keyed table with fewer buckets than stripes.
std::vector<std::uint64_t> colliding_keys(const core::Shard& shard, std::size_t count);

// A child that makes `call` under a debugger, one instruction at a time.
class SteppedChild {
 public:
  // `prepare` runs at full speed first.
  SteppedChild(const std::function<void()>& prepare, const std::function<void()>& call);

  // Runs at full speed until the child's next system call has returned.
  void pass_system_call();

  // Runs until `changes` instructions have each changed `memory`. False if the call ended first.
  using Memory = std::span<const std::byte>;
  bool run_until_changed(const std::vector<Memory>& memory, int changes);

  void kill() { child_.kill(); }

  static bool is_allowed();

 private:
  int await_stop();

  Child child_;
};

}  // namespace mvd::test
