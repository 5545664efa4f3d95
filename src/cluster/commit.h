// Changing names on all the daemons of a cluster, or on none, whoever races or dies.
//
// The client begins a commit on the first daemon, stages its part on each of the others, and then
// gives the first its own. That daemon's one journal line is the commit. The others are then told
// to apply theirs, by this client or by any that finds them staged and asks the first what became
// of it. A daemon stages one commit at a time, so none can overtake another, and the first need
// remember only the latest. tests/faults/commit.pml is a model of this.
#pragma once

#include <vector>

#include "base/error.h"
#include "cluster/cluster.h"

namespace mvd::core {

// There is a request for each daemon, or for the first alone. Returns the replies.
std::vector<Json> commit(const Cluster& cluster, std::vector<control::Request> requests,
                         const WaitLimit& limit);

// Finishes a commit that is half done, or drops one whose client has gone quiet. False if there was
// neither.
bool settle(const Cluster& cluster);

// Returns look(), which throws MVD_STALE if it meets shards that do not go together. That may be a
// commit's doing, so it has a few more tries.
auto between_commits(const Cluster& cluster, const auto& look) {
  constexpr int kLeastTries = 3;
  Wait wait({kSecondsForShardsToAgree, cluster.limit().cancelled});
  for (int tries = 1;; ++tries, wait.back_off()) {
    try {
      return look();
    } catch (const Error& error) {
      if (error.status() != MVD_STALE || cluster.peers().size() == 1 || cluster.has_ended()) throw;
      if (!settle(cluster) && tries >= kLeastTries && wait.expired()) throw;
    }
  }
}

}  // namespace mvd::core
