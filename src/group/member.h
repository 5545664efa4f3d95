#pragma once

#include <string>

#include "base/wait.h"
#include "group/roster.h"
#include "shm/control.h"

namespace mvd::core {

// One rank's side of a group. One thread at a time may be in a barrier or a collective; any may use
// the clocks.
class Member {
 public:
  // The daemon has already given `rank` its seat. `where` names the job and the address in errors.
  Member(Roster roster, int rank, const Control& control, std::string where);

  // Waits for the other ranks to join. On failure, this rank gives up its seat.
  void await_group(const WaitLimit& limit);

  void barrier(const WaitLimit& limit);
  void leave(SeatState parting);

  // Sleeps until every rank has posted that round of a collective.
  void await_round(std::uint64_t round, const WaitLimit& limit);
  void quit_collectives() const;
  [[nodiscard]] bool has_quit_collectives() const {
    return seat_.quit_collectives.load(std::memory_order_relaxed);
  }

  // As Participant has them.
  void count_outside_calls(std::uint64_t finished) { seat_.outside_calls = finished; }
  void check_present() const;

  void tick(int clock);
  void retire(int clock);
  void await_ticks(int clock, std::int64_t staleness, const WaitLimit& limit);
  [[nodiscard]] std::uint64_t ticks(int clock, int rank) const;

  [[nodiscard]] std::uint64_t group() const { return roster_.header().id; }
  [[nodiscard]] std::uint64_t ordinal() const { return roster_.header().ordinal; }
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] std::uint64_t barriers_passed() const { return step_ / 2; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return static_cast<int>(roster_.seats().size()); }

 private:
  template <class Done>
  bool await(const WaitLimit& limit, const Done& done);
  template <class Which>
  [[nodiscard]] std::string name_ranks(const Which& which) const;
  void check_daemon() const;
  [[noreturn]] void report_death(std::size_t rank) const;
  [[noreturn]] void report_other_order(std::size_t at_barrier, std::size_t in_collective) const;
  void check_can_come(std::size_t rank, SeatState state, bool has_quit, std::uint64_t step) const;
  [[nodiscard]] bool barrier_is_open() const;
  [[nodiscard]] bool has_posted(std::size_t rank, std::uint64_t round) const;

  Roster roster_;
  int rank_;
  Seat& seat_;
  const Control& control_;
  std::string where_;
  std::uint64_t step_;  // our own copy of seat_.step
};

}  // namespace mvd::core
