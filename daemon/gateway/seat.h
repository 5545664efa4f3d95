#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "group/local_participant.h"
#include "protocol/request.h"

namespace mvd::daemon {

// A remote rank's place in a group, which the daemon takes for it. Any thread may call it.
class RemoteSeat {
 public:
  RemoteSeat(const core::Descriptor& segment, int rank, int ranks, const core::Control& control,
             std::string where)
      : rank_(segment, rank, ranks, control, std::move(where)) {}

  // Returns the reply's number.
  std::uint64_t perform(const core::Request& request);

  // Ends the waits that have begun; with `for_good`, later ones too.
  void interrupt(bool for_good);

  [[nodiscard]] core::Participant::Place place() const { return rank_.place(); }

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;
  [[nodiscard]] Flag current_flag();
  void take_turn(const core::Request& request, const core::WaitLimit& limit);

  core::LocalParticipant rank_;
  std::mutex turn_;  // held in a barrier or a collective
  std::mutex flag_mutex_;
  Flag interrupted_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace mvd::daemon
