#pragma once

#include <mvd/mvd.h>

#include <atomic>
#include <string>

#include "base/per_process.h"
#include "cluster/cluster.h"
#include "cluster/publish.h"
#include "group/launch.h"
#include "request_queue.h"

namespace mvd::client {

// A connection to the daemons of an address, shared by the handles made from it. Any thread may
// call it.
class Session {
 public:
  explicit Session(const mvd_connect_options& options);

  core::Message ask(core::Json request) const { return ask(std::move(request), limit()); }
  core::Message ask(core::Json request, const core::WaitLimit& limit) const {
    return cluster_.ask(std::move(request), limit);
  }

  [[nodiscard]] mvd_connect_options options() const {
    // A timeout of 0 would mean the default.
    return {sizeof(mvd_connect_options), fixed_threads_, address_.path.c_str(), launch_.job.c_str(),
            timeout_ > 0 ? timeout_ : -1};
  }

  // For publishing and loading. It lasts as long as the session.
  [[nodiscard]] core::DaemonLink link() const { return core::link_to(cluster_); }

  // The most threads that one call may use now.
  [[nodiscard]] unsigned thread_budget() const;

  [[nodiscard]] core::WaitLimit limit() const { return limit(timeout_); }
  [[nodiscard]] core::WaitLimit limit(double seconds) const { return {seconds, &cancelled_}; }
  void set_cancelled(bool cancelled) { cancelled_ = cancelled; }

  [[nodiscard]] const core::Cluster& cluster() const { return cluster_; }
  [[nodiscard]] const core::Launch& launch() const { return launch_; }
  [[nodiscard]] const std::string& address() const { return address_.path; }
  core::PerProcess<RequestQueue>& requests() { return requests_; }

 private:
  [[nodiscard]] core::Address address_from(const mvd_connect_options& options) const;
  [[nodiscard]] unsigned threads_beside(unsigned workers) const;

  std::atomic<bool> cancelled_ = false;
  const double timeout_;
  const unsigned fixed_threads_;  // 0 if the budget follows the number of workers
  const unsigned cpus_;
  const core::Launch launch_;
  const core::Address address_;
  const core::Cluster cluster_;
  core::PerProcess<RequestQueue> requests_;
};

// The threads for a call that asks for `wanted`, where 0 means the budget of the session, which may
// be null.
unsigned threads_for(unsigned wanted, const Session* session);

}  // namespace mvd::client
