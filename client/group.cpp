#include "group.h"

#include "base/error.h"

namespace mvd::client {

Group::Group(std::shared_ptr<Session> session, int rank, int ranks)
    : session_(std::move(session)), client_(session_->client()), member_(claim_seat(rank, ranks)) {
  member_.await_group(session_->limit());
}

Group::~Group() {
  if (joined_in_this_process()) member_.leave(parting_);
}

core::Member Group::claim_seat(int rank, int ranks) {
  const core::Launch& launch = session_->launch();
  if (ranks == 0) {
    if (rank != 0) core::fail(MVD_INVALID, "rank {} was given without the number of ranks", rank);
    rank = launch.rank;
    ranks = launch.ranks;
  }
  // Not cancellable: a seat granted after we stopped listening could complete the group.
  const core::Message lent =
      session_->ask({{"op", "join"}, {"client", client_}, {"rank", rank}, {"ranks", ranks}},
                    {.seconds = session_->limit().seconds});
  core::Mapping mapping(lent.descriptors.at(0).get(), core::Roster::segment_bytes(ranks), true);
  return {core::Roster(std::move(mapping), ranks), rank, session_->control(),
          fmt::format("job '{}' at {}", launch.job, session_->address())};
}

bool Group::joined_in_this_process() const { return session_->client_if_enrolled() == client_; }

core::Member& Group::own_member() {
  if (!joined_in_this_process()) {
    core::fail(MVD_INVALID, "rank {} belongs to the process that this one was forked from",
               member_.rank());
  }
  return member_;
}

Group::Turn Group::take_turn(double seconds) {
  core::Member& member = own_member();
  std::unique_lock alone(turn_, std::try_to_lock);
  if (!alone) {
    core::fail(
        MVD_CONFLICT,
        "another thread is at a barrier or in a collective as rank {}; each must join for itself",
        member_.rank());
  }
  return {std::move(alone), member, collectives_, snapshots_, session_->limit(seconds)};
}

}  // namespace mvd::client
