#include "service/groups.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Seat;
using core::SeatState;

bool taken(const Seat& seat) { return seat.state == SeatState::kTaken; }

// The ranks go on meanwhile, so this is of no one instant unless they are stuck.
std::optional<core::Json> wait_of(const core::Roster& roster, bool formed) {
  const std::span<const Seat> seats = roster.seats();
  std::uint64_t barrier = 0;
  std::uint64_t round = 0;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    if (!taken(seats[rank])) continue;
    if (const std::uint64_t step = seats[rank].step; step % 2 == 1)
      barrier = std::max(barrier, step);
    round = std::max(round, roster.rounds_of(rank));
  }
  core::Json late = core::Json::array();
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const Seat& seat = seats[rank];
    if (!formed && seat.state == SeatState::kEmpty)
      late.push_back({{"rank", rank}, {"pid", nullptr}});
    if (formed && taken(seat) &&
        (barrier > 0 ? seat.step < barrier : roster.rounds_of(rank) < round))
      late.push_back({{"rank", rank}, {"pid", core::pid_of(seat.client)}});
  }
  if (late.empty()) return std::nullopt;
  return core::Json{{"in", !formed       ? "join"
                           : barrier > 0 ? "barrier"
                                         : "collective"},
                    {"ranks", seats.size()},
                    {"for", late}};
}

}  // namespace

core::Descriptor Groups::join(const Claim& claim, const core::Control& control, Store& store) {
  if (claim.rank < 0 || claim.rank >= claim.ranks) {
    fail(MVD_INVALID, "there is no rank {} in a group of {}", claim.rank, claim.ranks);
  }
  if (claim.ranks > core::kMaxRanks) {
    fail(MVD_LIMIT, "a group of {} ranks is past the limit of {}", claim.ranks, core::kMaxRanks);
  }
  const std::lock_guard lock(mutex_);
  // Its request may be from before a restart.
  if (!control.lives(claim.client)) fail(MVD_STALE, "the client that asks to join has ended");
  refuse_if_held(claim, control);
  drop_deserted();
  if (groups_.empty() || groups_.back().formed) {
    Store::Allocation memory =
        store.allocate_bookkeeping("a group", core::Roster::segment_bytes(claim.ranks));
    ++serial_;
    new (memory.mapping.data())
        core::GroupHeader{.id = serial_, .ordinal = serial_ - serial_at_start_};
    groups_.push_back(
        {memory.segment, core::Roster(std::move(memory.mapping), claim.ranks), serial_});
  }

  Group& group = groups_.back();
  const std::span<Seat> seats = group.roster.seats();
  if (std::ssize(seats) != claim.ranks) {
    fail(MVD_MISMATCH, "rank {} of job '{}' expects {} ranks, but those who joined first expect {}",
         claim.rank, claim.job, claim.ranks, seats.size());
  }
  core::Descriptor lent = group.segment->lend_to(claim.rank);
  Seat& seat = seats[static_cast<std::size_t>(claim.rank)];
  seat.client = claim.client;
  seat.state = SeatState::kTaken;
  if (std::ranges::all_of(seats, taken)) {
    group.formed = true;
    group.roster.header().formed = 1;
    group.roster.announce();
  }
  return lent;
}

// A group of one meets nobody, so any number of them may exist side by side.
void Groups::refuse_if_held(const Claim& claim, const core::Control& control) {
  const auto rank = static_cast<std::size_t>(claim.rank);
  for (const Group& group : groups_) {
    const std::span<Seat> seats = group.roster.seats();
    if (claim.ranks == 1 || seats.size() == 1 || rank >= seats.size() || !taken(seats[rank])) {
      continue;
    }
    const core::ClientId holder = seats[rank].client;
    if (!control.lives(holder)) bury_locked(holder);
    free_if_unclaimed(group, rank, control);
    if (taken(seats[rank])) {
      fail(MVD_CONFLICT, "rank {} of job '{}' is held by process {}; give each job its own MVD_JOB",
           rank, claim.job, core::pid_of(holder));
    }
  }
}

// A rank that stopped waiting for our reply never saw its seat, and so cannot give it up.
void Groups::free_if_unclaimed(const Group& group, std::size_t rank, const core::Control& control) {
  Seat& seat = group.roster.seats()[rank];
  if (!taken(seat) || group.segment->in_use_by(static_cast<std::uint32_t>(rank)) ||
      !control.lives(seat.client)) {
    return;
  }
  SeatState still = SeatState::kTaken;
  if (seat.state.compare_exchange_strong(still, SeatState::kGaveUp)) group.roster.announce();
}

void Groups::free_unclaimed_seats(const core::Control& control) {
  const std::lock_guard lock(mutex_);
  for (const Group& group : groups_) {
    for (std::size_t rank = 0; rank < group.roster.seats().size(); ++rank) {
      free_if_unclaimed(group, rank, control);
    }
  }
  drop_deserted();
}

void Groups::restart() {
  const std::lock_guard lock(mutex_);
  for (const Group& group : groups_) {
    for (const Seat& seat : group.roster.seats()) bury_locked(seat.client);
  }
  groups_.clear();
  serial_at_start_ = serial_;
}

void Groups::while_running(std::uint64_t group, const std::function<void()>& action) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(groups_, group, &Group::id) == 0) fail(MVD_STALE, "the group has ended");
  action();
}

std::vector<core::Json> Groups::waits() {
  std::vector<core::Json> found;
  const std::lock_guard lock(mutex_);
  for (const Group& group : groups_) {
    if (auto wait = wait_of(group.roster, group.formed)) found.push_back(std::move(*wait));
  }
  return found;
}

void Groups::bury(core::ClientId client) {
  const std::lock_guard lock(mutex_);
  bury_locked(client);
  drop_deserted();
}

void Groups::bury_locked(core::ClientId client) {
  for (const Group& group : groups_) {
    for (Seat& seat : group.roster.seats()) {
      if (seat.client != client || !taken(seat)) continue;
      group.roster.vacate(seat, SeatState::kDied);
    }
  }
}

void Groups::drop_deserted() {
  groups_.remove_if(
      [](const Group& group) { return std::ranges::none_of(group.roster.seats(), taken); });
}

}  // namespace mvd::daemon
