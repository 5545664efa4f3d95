#pragma once

#include <vector>

#include "cluster/changes.h"
#include "follow/source_rows.h"

namespace mvd::daemon {

// Some changed blocks of a source's table, in the form that a follower's copies store.
class Patch {
 public:
  // The two differ at most in that `own` stores narrower values, and then has no optimizer. Throws
  // if it has no room for a value.
  Patch(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);

  // Of a keyed table, once, before it is applied and while the blocks last.
  void find_erasures(SourceRows& rows, const core::Shard& copy);
  // To a copy that has had all patches before this, and that nobody reads.
  void apply(const core::Shard& copy, const core::Caller& caller) const;

  [[nodiscard]] std::uint64_t bytes() const;

 private:
  void take_runs(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);
  void take_keys(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);

  std::vector<core::Run> runs_;
  std::vector<SourceRows::Row> rows_;
  core::KeyList keys_;
  core::KeyList erased_;
  // Plane after plane: of each run in turn, or of all keys. Of a narrower run, only the values.
  core::Buffer<std::byte> records_;
  std::size_t planes_ = 1;
};

}  // namespace mvd::daemon
