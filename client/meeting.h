#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cluster/cluster.h"
#include "group/launch.h"

namespace mvd::client {

// On this machine, for a process that has been given no address.
core::Address daemon_of(const core::Launch& launch);

// The ranks of a job that spans machines, once they have agreed on its settings, and each machine
// has a daemon that listens for it. Those do so for as long as a meeting lasts there.
class Meeting {
 public:
  // Gives each rank the bytes of all, in their order.
  using Allgather = std::function<void(const void* own, void* all, std::size_t bytes_each)>;
  struct Arrival {
    core::Launch launch;
    bool is_job_given;      // by the program, and so the same on all ranks
    core::Address address;  // of this machine's daemon, if it is given
  };
  // A collective.
  Meeting(Arrival arrival, Allgather allgather, const core::WaitLimit& limit);

  // What `make` returns on each rank. If it throws on one, this does on all.
  std::vector<std::string> gather(const std::function<std::string()>& make) const;

  [[nodiscard]] const std::string& job() const { return job_; }
  [[nodiscard]] const core::Address& address() const { return address_; }
  // For a job of this machine's ranks.
  [[nodiscard]] const core::Peer& machine() const { return machine_; }

  // Where a rank is. A machine's leader is its lowest rank, so machines come in their order.
  struct Site {
    int machine;
    int local_rank;
  };
  [[nodiscard]] const Site& site_of(int rank) const { return sites_[rank]; }

  // Ends the gathering, and leaves the address in the environment: for sessions, and for the
  // programs that this one starts, which are no ranks and must not try to be.
  void publish();

 private:
  void share_settings(Arrival& arrival);
  void find_sites();

  Allgather allgather_;
  const int ranks_;
  std::string job_;
  std::vector<Site> sites_;
  core::Address address_{"", true};
  core::Peer machine_;
};

}  // namespace mvd::client
