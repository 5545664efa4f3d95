#pragma once

#include <vector>

#include "cluster/changes.h"
#include "follow/source_rows.h"

namespace mvd::daemon {

// Some changed blocks of a source's table, or of one of its shards, in the form that a follower's
// copies store.
class Patch {
 public:
  // The blocks are the source's, and hold records of `own`, which may be narrower.
  Patch(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;
  ~Patch();

  // Of a keyed table, once, before it is applied and while the blocks last.
  void find_erasures(SourceRows& rows, const core::Shard& copy);
  // To a copy that has had all patches before this, and that nobody reads.
  void apply(const core::Shard& copy, const core::Caller& caller) const;

  [[nodiscard]] std::uint64_t bytes() const;

 private:
  std::byte* make_records(std::uint64_t bytes);
  void apply_runs(const core::Shard& copy) const;
  void take_runs(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);
  void take_keys(const core::Schema& source, const core::Schema& own, core::Changes::Blocks blocks);

  std::vector<core::Run> runs_;
  std::vector<SourceRows::Row> rows_;
  core::KeyList keys_;
  core::KeyList erased_;
  core::Buffer<std::byte> records_;  // plane after plane: of each run in turn, or of all keys
};

}  // namespace mvd::daemon
