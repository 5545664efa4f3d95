#pragma once

#include <mvd/mvd.h>

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "base/error.h"
#include "base/per_process.h"
#include "call_queue.h"
#include "cluster/cluster.h"
#include "cluster/publish.h"
#include "group/launch.h"

namespace mvd::client {

using ClusterPtr = std::shared_ptr<const core::Cluster>;

class Meeting;

// A connection to the daemons of an address, shared by the handles made from it. When one of them
// has stopped, it connects to the next; a handle keeps the cluster that it came from. Any thread
// may call it.
class Session {
 public:
  explicit Session(const mvd_connect_options& options);

  // Returns action(cluster), and tries again with a new cluster if that one turns out to have
  // ended.
  auto with_cluster(const auto& action) const {
    for (ClusterPtr cluster = latest_cluster();; cluster = reconnect(cluster)) {
      try {
        return action(cluster);
      } catch (const core::Error& error) {
        if (error.status() != MVD_STALE || !cluster->has_ended()) throw;
      }
    }
  }

  core::Message ask(const core::control::Request& request) const { return ask(request, limit()); }
  core::Message ask(const core::control::Request& request, const core::WaitLimit& limit) const;

  // The objects that it has created or opened, which a daemon forgets when it is stopped.
  void note_use(const std::string& name) const;
  [[nodiscard]] std::set<std::string> used_names() const;

  [[nodiscard]] mvd_connect_options options() const {
    // A timeout of 0 would mean the default.
    return {sizeof(mvd_connect_options),
            fixed_threads_,
            address_.path.c_str(),
            launch_.job.c_str(),
            timeout_ > 0 ? timeout_ : -1,
            nullptr,
            nullptr};
  }

  // For publishing and loading. The session must outlive it.
  [[nodiscard]] core::DaemonLink link() const;

  // The most threads that one call may use now.
  [[nodiscard]] unsigned thread_budget() const;

  [[nodiscard]] core::WaitLimit limit() const { return limit(timeout_); }
  [[nodiscard]] core::WaitLimit limit(double seconds) const { return {seconds, &cancelled_}; }
  void set_cancelled(bool cancelled) { cancelled_ = cancelled; }

  [[nodiscard]] const core::Launch& launch() const { return launch_; }
  [[nodiscard]] const std::string& address() const { return address_.path; }
  core::PerProcess<CallQueue>& async_calls() { return async_calls_; }

 private:
  [[nodiscard]] core::Address address_from(const mvd_connect_options& options) const;
  [[nodiscard]] ClusterPtr connect(const core::Address& address) const;
  [[nodiscard]] ClusterPtr latest_cluster() const;
  [[nodiscard]] ClusterPtr reconnect(const ClusterPtr& ended) const;
  [[nodiscard]] unsigned threads_beside(unsigned workers) const;

  std::atomic<bool> cancelled_ = false;
  const Meeting* const meeting_;  // null unless its address is that; it may set what follows
  const double timeout_;
  const unsigned fixed_threads_;  // 0 if the budget follows the number of workers
  const std::vector<unsigned> cpus_;
  const unsigned usable_cpus_;
  const core::Launch launch_;
  const unsigned share_;  // of the CPUs, beside the launcher's other ranks
  const core::Address address_;
  const ClusterPtr first_;
  // Guarded by a lock that all sessions share, and that a fork takes.
  mutable ClusterPtr latest_ = first_;
  mutable std::set<std::string> used_;
  core::PerProcess<CallQueue> async_calls_;
};

// The threads for a call that asks for `wanted`, where 0 means the budget of the session, which may
// be null.
unsigned threads_for(unsigned wanted, const Session* session);

}  // namespace mvd::client
