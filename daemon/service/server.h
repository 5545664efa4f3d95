#pragma once

#include <atomic>
#include <functional>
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
  struct Wish {
    bool discards = false;  // what is saved nowhere
    bool forgets = false;   // that a daemon is expected
  };

  void add(core::Descriptor socket, Wish wish);
  // Nothing if nobody has asked.
  [[nodiscard]] std::optional<Wish> wish();
  void tell(const core::Json& outcome);
  // Tells them why the daemon goes on, and hangs up.
  void dismiss(const core::Json& refusal);

 private:
  std::mutex mutex_;
  std::vector<int> sockets_;
  std::optional<Wish> wish_;
};

// Accepts connections, answers each on a thread of its own so that none can hold up another, and
// sweeps between them.
class Server {
 public:
  struct Duties {
    int signals;                        // a descriptor
    std::function<bool()> take_signal;  // once that is readable; true if the server is to stop
    std::function<void()> tend;         // several times a second
  };

  Server(Service& service, const Settings& settings, const Listener& listener, Stoppers& stoppers,
         JobGateways& gateways);
  ~Server();

  // Returns after a stop request or a signal, or, in a job's daemon, when the job is over.
  void run(const Duties& duties);

 private:
  struct Handler {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void accept_all();
  void handle(core::Channel& channel);
  void take_stop_request(core::Channel& channel, const control::Stop& wish,
                         const core::WaitLimit& limit);
  void wake() const;
  [[nodiscard]] bool await_signal_or_event(int signals) const;

  Service& service_;
  const Settings& settings_;
  const Listener& listener_;
  Stoppers& stoppers_;
  JobGateways& gateways_;
  const core::Descriptor wakeups_;
  core::Descriptor spare_;  // given up to accept a connection when none is left
  std::atomic<bool> stopping_ = false;
  std::list<Handler> handlers_;
};

// Throws the refusal of mvd stop if the objects have changes that are saved nowhere.
void check_saved(const Service& service);

}  // namespace mvd::daemon
