#include "shm/gate.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "shm/stripes.h"

namespace mvd::core {
namespace {

constexpr unsigned kLeaseBits = 16;
constexpr std::uint64_t kLongestLease = (1 << kLeaseBits) - 1;  // in milliseconds

}  // namespace

bool Gate::await_open(const WaitLimit& limit, const Pass* pass) {
  for (std::uint64_t ticket = 0; (ticket = ticket_.load()) != 0; open(ticket)) {
    Wait wait({static_cast<double>(ticket & kLongestLease) / 1000, limit.cancelled});
    for (; ticket_.load() == ticket && !wait.expired(); wait.back_off()) {
      if (pass != nullptr && (*pass)()) return false;
    }
  }
  return true;
}

std::uint64_t Gate::close(std::chrono::milliseconds lease) {
  static std::atomic<std::uint64_t> serial = 0;
  const std::uint64_t ticket =
      ++serial << kLeaseBits | std::min<std::uint64_t>(lease.count(), kLongestLease);
  ticket_.store(ticket);
  return ticket;
}

// Each CPU starts in a cache line of its own.
Gate::Seat* Gate::try_seat(ClientId client) {
  const std::size_t first = static_cast<unsigned>(sched_getcpu()) * (64 / sizeof(Seat));
  for (std::size_t tried = 0; tried < seats_.size(); ++tried) {
    Seat& seat = seats_[(first + tried) % seats_.size()];
    if (ClientId nobody = kNobody; seat.owner.compare_exchange_strong(nobody, client)) return &seat;
  }
  return nullptr;
}

void Gate::free_seats_of_the_dead(const Caller& caller) {
  for (Seat& seat : seats_) {
    if (ClientId owner = seat.owner.load();
        owner != kNobody && owner != caller.id && !caller.control->lives(owner))
      seat.owner.compare_exchange_strong(owner, kNobody);
  }
}

WholeCall::WholeCall(std::span<const Entrance> entrances, const Gate::Pass* pass) {
  std::optional<Wait> for_a_seat;
  bool has_pass = false;
  while (const Entrance* const barred = try_enter(entrances, has_pass)) {
    const auto& [gate, caller] = *barred;
    leave();
    if (!has_pass && !gate->is_open()) {
      has_pass = !gate->await_open(caller->limit, pass);
      for_a_seat.reset();
    } else if (!for_a_seat) {
      for_a_seat.emplace(caller->limit);
    } else if (for_a_seat->expired()) {
      fail(MVD_TIMEOUT, "waited {} s to write to a table that {} other calls are writing to",
           for_a_seat->seconds(), gate->seats().size());
    } else {
      gate->free_seats_of_the_dead(*caller);
      has_pass = has_pass || (pass != nullptr && (*pass)());
      for_a_seat->back_off();
    }
  }
}

const WholeCall::Entrance* WholeCall::try_enter(std::span<const Entrance> entrances,
                                                bool has_pass) {
  seats_.reserve(entrances.size());
  for (const Entrance& entrance : entrances) {
    if (entrance.gate == nullptr || entrance.caller->is_admitted) continue;
    Gate::Seat* const seat = entrance.gate->try_seat(entrance.caller->id);
    if (seat != nullptr) seats_.push_back(seat);
    if (seat == nullptr || !(entrance.gate->is_open() || has_pass)) return &entrance;
  }
  return nullptr;
}

void WholeCall::leave() {
  for (Gate::Seat* const seat : seats_) {
    seat->calls.store(seat->calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    seat->owner.store(kNobody, std::memory_order_release);
  }
  seats_.clear();
}

}  // namespace mvd::core
