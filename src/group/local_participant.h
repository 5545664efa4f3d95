#pragma once

#include <string>

#include "group/collectives.h"
#include "group/participant.h"

namespace mvd::core {

// A rank that has its group's segment mapped: a worker, or the daemon for a remote one.
class LocalParticipant final : public Participant {
 public:
  // `segment` is what the daemon lent for the rank. `where` is as for Member.
  LocalParticipant(const Descriptor& segment, int rank, int ranks, const Control& control,
                   std::string where)
      : member_(Roster(Mapping(segment.get(), Roster::segment_bytes(ranks), true), ranks), rank,
                control, std::move(where)) {}

  [[nodiscard]] Place place() const override {
    return {member_.rank(), member_.ranks(), member_.group(), member_.ordinal()};
  }

  [[nodiscard]] std::uint64_t barriers_passed() const { return member_.barriers_passed(); }

  void await_group(const WaitLimit& limit) override { member_.await_group(limit); }
  void barrier(const WaitLimit& limit) override { member_.barrier(limit); }
  void leave(SeatState parting) noexcept override { member_.leave(parting); }

  void tick(int clock) override { member_.tick(clock); }
  void retire(int clock) override { member_.retire(clock); }
  void await_ticks(int clock, std::int64_t staleness, const WaitLimit& limit) override {
    member_.await_ticks(clock, staleness, limit);
  }
  [[nodiscard]] std::uint64_t ticks(int clock, int rank) const override {
    return member_.ticks(clock, rank);
  }

  void allreduce(mvd_reduction reduction, mvd_type type, void* values, std::size_t count,
                 const WaitLimit& limit) override {
    collectives_.allreduce(reduction, type, values, count, limit);
  }
  void broadcast(int root, void* data, std::size_t bytes, const WaitLimit& limit) override {
    collectives_.broadcast(root, data, bytes, limit);
  }
  void allgather(void* data, std::size_t bytes, std::size_t first, std::size_t own_bytes,
                 const WaitLimit& limit, Collective purpose) override {
    collectives_.allgather(data, bytes, first, own_bytes, limit, purpose);
  }
  void decline(const WaitLimit& limit) override { collectives_.decline(limit); }

  void count_outside_calls(std::uint64_t finished) override {
    member_.count_outside_calls(finished);
  }
  void check_present() const override { member_.check_present(); }

 private:
  Member member_;
  Collectives collectives_{member_};
};

}  // namespace mvd::core
