#pragma once

#include <mvd/mvd.h>

#include <optional>

#include "cluster/lent_image.h"
#include "group/participant.h"
#include "group/snapshot_image.h"
#include "session.h"

namespace mvd::client {

// A rank's part in saving and loading its job's snapshot. For one thread at a time.
//
// A snapshot is one segment, which the ranks fill together and the daemon then names in one step.
class Snapshots {
 public:
  Snapshots(Session& session, core::Participant& member) : session_(session), member_(member) {}

  void save(const mvd_snapshot& parts, const core::WaitLimit& limit);
  mvd_snapshot load();

 private:
  core::SnapshotLayout agree_on_layout(const mvd_snapshot& parts, const core::WaitLimit& limit);

  Session& session_;
  core::Participant& member_;
  std::optional<core::LentImage> loaded_;
};

}  // namespace mvd::client
