#include "memory/meter.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace mvd::core {
namespace {

// The first lanes have no owner. Threads without one of their own add to their CPU's atomically.
constexpr std::size_t kSharedLanes = 64;

}  // namespace

Meter::~Meter() {
  if (claimant_ != getpid()) return;  // a forked child leaves its parent's lanes alone
  for (const Claim& claim : claims_) {
    // A view may outlast its session, whose lanes others may then have taken.
    if (ClientId own = claimant_id_; claim.process == own)
      claim.lane->owner.compare_exchange_strong(own, kNobody);
  }
}

Meter::Claim* Meter::claim_of(const void* thread) const {
  for (std::size_t probe = 0; probe < claims_.size(); ++probe) {
    Claim& claim = claims_[(home_of(thread) + probe) % claims_.size()];
    const void* holder = claim.thread.load(std::memory_order_relaxed);
    if (holder == thread ||
        (holder == nullptr && claim.thread.compare_exchange_strong(holder, thread)))
      return &claim;
  }
  return nullptr;
}

// Asking who has died takes system calls, so free lanes go first.
Meter::Lane* Meter::take_lane(const Caller& caller) const {
  for (const bool of_the_dead : {false, true}) {
    for (Lane& lane : lanes().subspan(kSharedLanes)) {
      ClientId owner = lane.owner.load();
      const bool is_free = owner == kNobody || (of_the_dead && owner != caller.process &&
                                                !caller.control->lives(owner));
      if (is_free && lane.owner.compare_exchange_strong(owner, caller.process)) return &lane;
    }
  }
  return nullptr;
}

void Meter::count_elsewhere(Event event, Tally tally, const Caller& caller) const {
  if (!mapping_) return;
  Claim* const claim = caller.process != kNobody ? claim_of(__builtin_thread_pointer()) : nullptr;
  if (claim != nullptr && claim->sought_by != caller.process) {
    claim->sought_by = caller.process;
    claim->lane = take_lane(caller);
    claim->process = claim->lane != nullptr ? caller.process : kNoProcess;
    claimant_ = getpid();
    claimant_id_ = caller.process;
  }
  if (claim != nullptr && claim->lane != nullptr) return claim->lane->add_alone(event, tally);
  auto& [times, amount] =
      lanes()[static_cast<unsigned>(sched_getcpu()) % kSharedLanes].counts[static_cast<int>(event)];
  times.fetch_add(tally.times, std::memory_order_relaxed);
  amount.fetch_add(tally.amount, std::memory_order_relaxed);
}

Tally Meter::total(Event event) const {
  Tally sum;
  if (!mapping_) return sum;
  for (const Lane& lane : lanes()) {
    // Lanes are taken in order, and reading past the last would allocate the pages there.
    const auto is_unused = [](const auto& count) { return count[0] == 0 && count[1] == 0; };
    if (&lane >= &lanes()[kSharedLanes] && lane.owner == kNobody &&
        std::ranges::all_of(lane.counts, is_unused))
      break;
    const auto& [times, amount] = lane.counts[static_cast<int>(event)];
    sum.times += times.load(std::memory_order_relaxed);
    sum.amount += amount.load(std::memory_order_relaxed);
  }
  return sum;
}

}  // namespace mvd::core
