#pragma once

#include <memory>
#include <mutex>

#include "group/participant.h"
#include "session.h"
#include "snapshots.h"

namespace mvd::client {

// A rank's membership, from joining until it is destroyed. Any thread may call it.
class Group {
 public:
  // With `ranks` zero, both numbers are the launcher's.
  Group(std::shared_ptr<Session> session, int rank, int ranks);
  ~Group();

  // For a barrier, a collective or a snapshot: the rank is this thread's while the result lives.
  struct Turn {
    std::unique_lock<std::mutex> alone;
    core::Participant& member;
    Snapshots& snapshots;
    core::WaitLimit limit;
  };
  Turn take_turn(double seconds);

  void tick(int clock) { own_member().tick(clock); }
  void retire(int clock) { own_member().retire(clock); }
  void await(int clock, std::int64_t staleness, double seconds) {
    own_member().await_ticks(clock, staleness, session_->limit(seconds));
  }

  // When this is destroyed, the others will learn that the rank failed.
  void mark_failed() { parting_ = core::SeatState::kFailed; }
  [[nodiscard]] const core::Participant& member() const { return *member_; }

 private:
  std::unique_ptr<core::Participant> claim_seat(int rank, int ranks);
  [[nodiscard]] bool joined_in_this_process() const;
  core::Participant& own_member();

  const std::shared_ptr<Session> session_;
  ClusterPtr cluster_;
  core::PerProcess<bool> joined_here_;
  std::mutex turn_;
  const std::unique_ptr<core::Participant> member_;
  Snapshots snapshots_{*session_, *member_};
  core::SeatState parting_ = core::SeatState::kLeft;
};

}  // namespace mvd::client
