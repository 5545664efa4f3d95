#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "gateway/job_gateways.h"
#include "service/endpoint.h"
#include "service/service.h"

namespace mvd::daemon {

// Those who have asked the daemon to stop. Their sockets stay open, so that they see its process
// end.
class Stoppers {
 public:
  void add(core::Descriptor socket);
  void tell(const core::Json& outcome);
  // Tells them why the daemon goes on, and hangs up.
  void dismiss(const core::Json& refusal);

 private:
  std::mutex mutex_;
  std::vector<int> sockets_;
};

// Accepts connections, answers each on a thread of its own so that none can hold up another, and
// sweeps between them.
class Server {
 public:
  Server(Service& service, const Settings& settings, const Listener& listener, Stoppers& stoppers,
         JobGateways& gateways);
  ~Server();

  // Returns after a stop request, or when the descriptor `stop_signal` becomes readable, or,
  // if started on demand, when the last client has gone.
  void run(int stop_signal);

 private:
  struct Handler {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void accept_all();
  void handle(core::Channel& channel);
  void wake() const;
  [[nodiscard]] bool wait_for_events(int stop_signal) const;

  Service& service_;
  const bool on_demand_;
  const bool saves_on_stopping_;
  const Listener& listener_;
  Stoppers& stoppers_;
  JobGateways& gateways_;
  const core::Descriptor wakeups_;
  core::Descriptor spare_;  // given up to accept a connection when none is left
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> had_client_ = false;
  std::list<Handler> handlers_;
};

}  // namespace mvd::daemon
