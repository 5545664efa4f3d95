#include "service/groups.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "recovery/records.h"
#include "service/jobs.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Seat;
using core::SeatState;

bool taken(const Seat& seat) { return seat.state == SeatState::kTaken; }

// The bits of an id that change from one client to the next.
std::uint16_t mark_of(std::uint64_t remote) {
  return remote == 0 ? 0 : static_cast<std::uint16_t>(remote >> core::kPidBits | 0x8000);
}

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

Groups::Groups(Journal& journal, std::string job) : journal_(journal), job_(std::move(job)) {
  if (const core::Json counts = journal.find(record::kGroupCount + job_); !counts.is_null()) {
    count_ = counts.at(0);
    count_at_start_ = counts.at(1);
  }
}

core::Json Groups::count_record() const {
  return change_of(record::kGroupCount + job_, {count_, count_at_start_});
}

void Groups::adopt(std::uint64_t serial, const core::Json& record, Remains& remains,
                   Allocator& allocator) {
  constexpr std::chrono::seconds kTimeToAskAgain{5};
  const int ranks = record.at("ranks");
  Allocator::Allocation memory = allocator.adopt(
      remains, serial, core::Roster::segment_bytes(ranks), Allocator::Charge::kNone);
  core::Roster roster(std::move(memory.mapping), ranks);
  roster.header().segment.check(core::SegmentKind::kGroup);
  const bool formed = roster.header().formed != 0;
  const std::lock_guard lock(mutex_);
  for (const Seat& seat : roster.seats()) {
    if (taken(seat) && seat.remote != 0) awaited_[seat.client] = Clock::now() + Jobs::kTimeToReturn;
  }
  groups_.push_back({serial, memory.segment, std::move(roster), record.at("id"), formed,
                     Clock::now() + kTimeToAskAgain});
  announce_if_full(groups_.back());
  groups_.sort([](const Group& a, const Group& b) { return a.id < b.id; });
}

void Groups::form_group(int ranks, Allocator& allocator) {
  Allocator::Allocation memory =
      allocator.allocate_bookkeeping("a group", core::Roster::segment_bytes(ranks));
  ++count_;
  new (memory.mapping.data()) core::GroupHeader{.id = count_, .ordinal = count_ - count_at_start_};
  core::Json change = count_record();
  change[record::kGroup + std::to_string(memory.serial)] = {
      {"job", job_}, {"id", count_}, {"ranks", ranks}};
  journal_.note(change);
  groups_.push_back(
      {memory.serial, memory.segment, core::Roster(std::move(memory.mapping), ranks), count_});
}

void Groups::announce_if_full(Group& group) {
  if (!std::ranges::all_of(group.roster.seats(), taken)) return;
  group.formed = true;
  group.roster.header().formed = 1;
  group.roster.announce();
}

core::Descriptor Groups::lend_again(const Claim& claim) const {
  for (const Group& group : groups_) {
    const std::span<Seat> seats = group.roster.seats();
    if (Clock::now() < group.seats_held_until && std::ssize(seats) == claim.ranks &&
        taken(seats[claim.rank]) && seats[claim.rank].client == claim.client &&
        !group.segment->in_use_by(claim.rank))
      return group.segment->lend_to(claim.rank);
  }
  return {};
}

bool Groups::is_awaited(core::ClientId client) const {
  const auto found = awaited_.find(client);
  return found != awaited_.end() && Clock::now() < found->second;
}

core::Descriptor Groups::take_up(const Claim& claim) {
  const auto group = std::ranges::find(groups_, claim.group, &Group::id);
  Seat* const seat = group != groups_.end() && std::ssize(group->roster.seats()) == claim.ranks
                         ? &group->roster.seats()[claim.rank]
                         : nullptr;
  if (seat == nullptr || !taken(*seat) || seat->remote != mark_of(claim.remote))
    fail(MVD_STALE, "the rank has lost its seat");
  core::Descriptor lent = group->segment->lend_to(claim.rank);
  seat->client = claim.client;
  return lent;
}

core::Descriptor Groups::join(const Claim& claim, const core::Control& control,
                              Allocator& allocator) {
  if (claim.rank < 0 || claim.rank >= claim.ranks) {
    fail(MVD_INVALID, "there is no rank {} in a group of {}", claim.rank, claim.ranks);
  }
  if (claim.ranks > core::kMaxRanks) {
    fail(MVD_LIMIT, "a group of {} ranks is past the limit of {}", claim.ranks, core::kMaxRanks);
  }
  const std::lock_guard lock(mutex_);
  // Its request may be from before a restart.
  if (!control.lives(claim.client)) fail(MVD_STALE, "the client that asks to join has ended");
  if (claim.group != 0) return take_up(claim);
  if (core::Descriptor lent = lend_again(claim)) return lent;
  refuse_if_held(claim, control);
  drop_deserted();
  if (groups_.empty() || groups_.back().formed) form_group(claim.ranks, allocator);

  Group& group = groups_.back();
  const std::span<Seat> seats = group.roster.seats();
  if (std::ssize(seats) != claim.ranks) {
    fail(MVD_MISMATCH, "rank {} of job '{}' expects {} ranks, but those who joined first expect {}",
         claim.rank, job_, claim.ranks, seats.size());
  }
  core::Descriptor lent = group.segment->lend_to(claim.rank);
  Seat& seat = seats[static_cast<std::size_t>(claim.rank)];
  seat.client = claim.client;
  seat.remote = mark_of(claim.remote);
  seat.state = SeatState::kTaken;
  announce_if_full(group);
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
           rank, job_, core::pid_of(holder));
    }
  }
}

// A rank that stopped waiting for our reply never saw its seat, and so cannot give it up.
void Groups::free_if_unclaimed(const Group& group, std::size_t rank, const core::Control& control) {
  Seat& seat = group.roster.seats()[rank];
  if (!taken(seat) || group.segment->in_use_by(static_cast<std::uint32_t>(rank)) ||
      !control.lives(seat.client) || Clock::now() < group.seats_held_until) {
    return;
  }
  SeatState still = SeatState::kTaken;
  if (seat.state.compare_exchange_strong(still, SeatState::kGaveUp)) group.roster.announce();
}

void Groups::free_unclaimed_seats(const core::Control& control) {
  const std::lock_guard lock(mutex_);
  for (const Group& group : groups_) {
    for (std::size_t rank = 0; rank < group.roster.seats().size(); ++rank) {
      // An earlier daemon may have forgotten a dead client, and died before it marked the seat.
      const Seat& seat = group.roster.seats()[rank];
      if (taken(seat) && !is_awaited(seat.client) && !control.lives(seat.client))
        bury_locked(seat.client);
      free_if_unclaimed(group, rank, control);
    }
  }
  drop_deserted();
}

void Groups::end_all() {
  for (const Group& group : groups_) {
    for (const Seat& seat : group.roster.seats()) bury_locked(seat.client);
  }
  drop_deserted();
}

void Groups::restart() {
  const std::lock_guard lock(mutex_);
  end_all();
  if (std::exchange(count_at_start_, count_) != count_) journal_.note(count_record());
}

void Groups::close() {
  const std::lock_guard lock(mutex_);
  end_all();
  if (count_ > 0) journal_.note(change_of(record::kGroupCount + job_, nullptr));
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
  if (!is_awaited(client)) bury_locked(client);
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
  groups_.remove_if([&](const Group& group) {
    if (std::ranges::any_of(group.roster.seats(), taken)) return false;
    journal_.note(change_of(record::kGroup + std::to_string(group.serial), nullptr));
    return true;
  });
}

}  // namespace mvd::daemon
