// One step for all ranks of a group. Each row has a rank that owns it, sums its gradients in the
// order of the ranks, and steps it; so no bit of the result depends on timing.
#pragma once

#include <functional>
#include <vector>

#include "cluster/features.h"
#include "group/participant.h"

namespace mvd::core {

enum class Given : bool { kOwn, kSameOnAllRanks };

// `features` makes and checks this rank's, and may throw. If any rank fails before rows change,
// all do, and none changes any.
void step_as_group(Participant& member, Given given,
                   const std::function<std::vector<Feature>()>& features,
                   const ThreadBudget& threads, const WaitLimit& limit);

}  // namespace mvd::core
