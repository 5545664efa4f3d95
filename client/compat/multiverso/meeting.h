#pragma once

#include <mvd/group.hpp>

namespace multiverso::detail {

// What the group's clocks count.
enum ClockUse : int { kGets, kAdds, kBarriers, kServerTables };

// A barrier of the ranks that have not begun to shut down. The group's own is kept for MV_ShutDown,
// so that the two are never mistaken for each other.
inline void meet(const mvd::Group& group) {
  const mvd::Clock barriers = group.clock(kBarriers);
  barriers.tick();
  barriers.wait();
}

}  // namespace multiverso::detail
