#pragma once

#include <algorithm>
#include <climits>
#include <map>
#include <vector>

#include "base/limits.h"
#include "base/resources.h"
#include "shm/topology.h"

namespace mvd::daemon {

// The CPUs of each rank of `mvd run --bind`, among those that we may use.
class Binding {
 public:
  Binding(int ranks, core::Topology::Unit unit)
      : cpus_(topology_.spread(ranks, unit, topology_.allowed_cpus())),
        quota_share_(core::usable_cpus(UINT_MAX) / ranks) {
    for (const core::Cpus& cpus : cpus_) ++sharers_[cpus];
  }

  void pin(std::size_t rank) const { topology_.pin(cpus_[rank]); }

  // Left to itself, a rank would divide its own CPUs by all the workers.
  [[nodiscard]] unsigned threads(std::size_t rank) const {
    const auto share = static_cast<unsigned>(cpus_[rank].size()) / sharers_.at(cpus_[rank]);
    return std::clamp(std::min(share, quota_share_), 1U, core::kMaxThreads);
  }

 private:
  const core::Topology topology_;
  const std::vector<core::Cpus> cpus_;
  const unsigned quota_share_;
  std::map<core::Cpus, unsigned> sharers_;
};

}  // namespace mvd::daemon
