#include "group.h"

#include "base/error.h"
#include "cluster/join.h"
#include "mpi/job.h"

namespace mvd::client {

Group::Group(std::shared_ptr<Session> session, int rank, int ranks)
    : session_(std::move(session)), member_(claim_seat(rank, ranks)) {
  joined_here_.get();
}

Group::~Group() {
  if (joined_in_this_process()) member_->leave(parting_);
}

std::unique_ptr<core::Participant> Group::claim_seat(int rank, int ranks) {
  const core::Launch& launch = session_->launch();
  if (ranks == 0) {
    if (rank != 0) core::fail(MVD_INVALID, "rank {} was given without the number of ranks", rank);
    rank = launch.rank;
    ranks = launch.ranks;
  }
  const std::string where = fmt::format("job '{}' at {}", launch.job, session_->address());
  auto seat = session_->with_cluster([&](const ClusterPtr& cluster) {
    cluster_ = cluster;
    return core::claim_seat(cluster->home(), rank, ranks, where, session_->limit());
  });
  seat->await_group(session_->limit());
  return MpiJob::bridge_if_fit(std::move(seat), session_->address(), session_->limit());
}

bool Group::joined_in_this_process() const { return joined_here_.find() != nullptr; }

core::Participant& Group::own_member() {
  if (!joined_in_this_process()) {
    core::fail(MVD_INVALID, "rank {} belongs to the process that this one was forked from",
               member_->rank());
  }
  return *member_;
}

Group::Turn Group::take_turn(double seconds) {
  core::Participant& member = own_member();
  std::unique_lock alone(turn_, std::try_to_lock);
  if (!alone) {
    core::fail(
        MVD_CONFLICT,
        "another thread is at a barrier or in a collective as rank {}; each must join for itself",
        member_->rank());
  }
  return {std::move(alone), member, snapshots_, session_->limit(seconds)};
}

}  // namespace mvd::client
