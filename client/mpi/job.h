#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "cluster/cluster.h"
#include "group/launch.h"
#include "group/participant.h"
#include "mpi/bridge.h"

namespace mvd::client {

// This process's part in an MPI job that spans machines: a daemon on each, and a way for their
// leaders to exchange bytes. There is at most one, and it lasts until the process ends.
class MpiJob {
 public:
  // The first call is a collective of all ranks. `own` is the address of this machine's daemon.
  static MpiJob& start(const core::Launch& launch, const core::Address& own,
                       const core::WaitLimit& limit);

  // Sends the collectives of a group through MPI, if it is of this job's ranks at this job's
  // address.
  static std::unique_ptr<core::Participant> bridge_if_fit(std::unique_ptr<core::Participant> seat,
                                                          const std::string& address,
                                                          const core::WaitLimit& limit);

  [[nodiscard]] const core::Address& address() const { return address_; }
  [[nodiscard]] Bridge& bridge() const { return bridge_; }
  [[nodiscard]] const Bridge::Place& place() const { return place_; }

  // Where a rank is.
  struct Site {
    int machine;
    int local_rank;
  };
  [[nodiscard]] const Site& site_of(int rank) const { return sites_[rank]; }
  [[nodiscard]] std::size_t machines() const { return address_.hosts.size(); }
  [[nodiscard]] std::size_t most_local_ranks() const { return most_local_ranks_; }

  // MPI gets no memory but this, since a collective that is given up may go on using it.
  [[nodiscard]] std::byte* scratch(std::size_t bytes);

  // Waits for the collective that was started, and calls `check` now and then. Once this has
  // thrown, so does scratch().
  void await(const core::WaitLimit& limit, const std::function<void()>& check);

  // The group that uses the bridge, or null. It leaves if the process ends well.
  std::atomic<core::Participant*> group = nullptr;

 private:
  MpiJob(const core::Launch& launch, const core::Address& own, const core::WaitLimit& limit);
  std::vector<std::string> gather(const std::function<std::string()>& make,
                                  const core::WaitLimit& limit);
  void find_sites(const core::WaitLimit& limit);

  Bridge& bridge_;
  Bridge::Place place_{};
  const pid_t process_ = getpid();
  const std::string job_;
  std::vector<Site> sites_;
  std::size_t most_local_ranks_ = 1;
  core::Address address_;
  core::Peer machine_;  // this machine's daemon, for a job of this machine's ranks
  core::Buffer<std::byte>& scratch_ = *new core::Buffer<std::byte>;  // never freed
  std::optional<core::Error> broken_;
};

}  // namespace mvd::client
