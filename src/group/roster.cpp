#include "group/roster.h"

#include "base/wait.h"

namespace mvd::core {

// A sleeper counts itself before it looks at the seats, and we changed a seat before we look at the
// count, all sequentially consistent: one of the two sees the other.
void Roster::announce() const {
  if (header().sleepers == 0) return;
  ++header().news;
  wake_all(header().news);
}

}  // namespace mvd::core
