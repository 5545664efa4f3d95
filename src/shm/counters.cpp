#include "shm/counters.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace mvd::core {
namespace {

// The first lines have no owner. Threads without one of their own add to their CPU's atomically.
constexpr std::size_t kSharedLines = 64;

}  // namespace

Counters::~Counters() {
  if (claimant_ != getpid()) return;  // a forked child leaves its parent's lines alone
  for (const Claim& claim : claims_) {
    // A view may outlast its session, whose lines others may then have taken.
    if (ClientId own = claimant_id_; claim.process == own)
      claim.line->owner.compare_exchange_strong(own, kNobody);
  }
}

Counters::Claim* Counters::claim_of(const void* thread) const {
  for (std::size_t probe = 0; probe < claims_.size(); ++probe) {
    Claim& claim = claims_[(home_of(thread) + probe) % claims_.size()];
    const void* holder = claim.thread.load(std::memory_order_relaxed);
    if (holder == thread ||
        (holder == nullptr && claim.thread.compare_exchange_strong(holder, thread)))
      return &claim;
  }
  return nullptr;
}

// Asking who has died takes system calls, so free lines go first.
Counters::Line* Counters::take_line(const Caller& caller) const {
  for (const bool of_the_dead : {false, true}) {
    for (Line& line : lines().subspan(kSharedLines)) {
      ClientId owner = line.owner.load();
      const bool is_free = owner == kNobody || (of_the_dead && owner != caller.process &&
                                                !caller.control->lives(owner));
      if (is_free && line.owner.compare_exchange_strong(owner, caller.process)) return &line;
    }
  }
  return nullptr;
}

void Counters::count_elsewhere(Event event, Tally tally, const Caller& caller) const {
  if (!mapping_) return;
  Claim* const claim = caller.process != kNobody ? claim_of(__builtin_thread_pointer()) : nullptr;
  if (claim != nullptr && claim->sought_by != caller.process) {
    claim->sought_by = caller.process;
    claim->line = take_line(caller);
    claim->process = claim->line != nullptr ? caller.process : kNoProcess;
    claimant_ = getpid();
    claimant_id_ = caller.process;
  }
  if (claim != nullptr && claim->line != nullptr) return claim->line->add_alone(event, tally);
  auto& [times, amount] =
      lines()[static_cast<unsigned>(sched_getcpu()) % kSharedLines].counts[static_cast<int>(event)];
  times.fetch_add(tally.times, std::memory_order_relaxed);
  amount.fetch_add(tally.amount, std::memory_order_relaxed);
}

Tally Counters::total(Event event) const {
  Tally sum;
  if (!mapping_) return sum;
  for (const Line& line : lines()) {
    // Lines are taken in order, and reading past the last would allocate the pages there.
    const auto is_unused = [](const auto& count) { return count[0] == 0 && count[1] == 0; };
    if (&line >= &lines()[kSharedLines] && line.owner == kNobody &&
        std::ranges::all_of(line.counts, is_unused))
      break;
    const auto& [times, amount] = line.counts[static_cast<int>(event)];
    sum.times += times.load(std::memory_order_relaxed);
    sum.amount += amount.load(std::memory_order_relaxed);
  }
  return sum;
}

}  // namespace mvd::core
