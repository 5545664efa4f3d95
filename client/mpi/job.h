#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "group/participant.h"
#include "meeting.h"
#include "mpi/bridge.h"

namespace mvd::client {

// This process's part in an MPI job that spans machines: a daemon on each, and a way for their
// leaders to exchange bytes. There is at most one, and it lasts until the process ends.
class MpiJob {
 public:
  // A collective of all ranks, to be called once.
  static Meeting& start(const Meeting::Arrival& arrival, const core::WaitLimit& limit);

  // Sends the collectives of a group through MPI, if it is of this job's ranks at this job's
  // address.
  static std::unique_ptr<core::Participant> bridge_if_fit(std::unique_ptr<core::Participant> seat,
                                                          const std::string& address,
                                                          const core::WaitLimit& limit);

  [[nodiscard]] Bridge& bridge() const { return bridge_; }
  [[nodiscard]] const Bridge::Place& place() const { return place_; }

  [[nodiscard]] const Meeting::Site& site_of(int rank) const { return meeting_->site_of(rank); }
  [[nodiscard]] std::size_t machines() const { return meeting_->address().hosts.size(); }
  [[nodiscard]] std::size_t most_local_ranks() const { return most_local_ranks_; }

  // MPI gets no memory but this, since a collective that is given up may go on using it.
  [[nodiscard]] std::byte* scratch(std::size_t bytes);

  // Waits for the collective that was started, and calls `check` now and then. Once this has
  // thrown, so does scratch().
  void await(const core::WaitLimit& limit, const std::function<void()>& check);

  // The group that uses the bridge, or null. It leaves if the process ends well.
  std::atomic<core::Participant*> group = nullptr;

 private:
  MpiJob(const Meeting::Arrival& arrival, const core::WaitLimit& limit);
  void allgather(const void* own, void* all, std::size_t bytes_each, const core::WaitLimit& limit);

  Bridge& bridge_;
  Bridge::Place place_{};
  const pid_t process_ = getpid();
  std::string job_;
  std::unique_ptr<Meeting> meeting_;
  std::size_t most_local_ranks_ = 1;
  core::Buffer<std::byte>& scratch_ = *new core::Buffer<std::byte>;  // never freed
  std::optional<core::Error> broken_;
};

}  // namespace mvd::client
