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

void Roster::vacate(Seat& seat, SeatState parting) const {
  std::uint32_t none = 0;
  if (is_loss(parting))
    header().first_loss.compare_exchange_strong(
        none, static_cast<std::uint32_t>(&seat - seats_.data() + 1));
  seat.state = parting;
  announce();
}

}  // namespace mvd::core
