#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "service/jobs.h"
#include "service/presence.h"

namespace mvd::daemon {

// Who is connected, and to which job. Any thread may call it.
class Clients {
 public:
  struct Facts {
    pid_t pid;
    std::string job;
  };
  struct Death {
    core::ClientId client;
    JobPtr job;
  };

  // It has the clients that the journal has. They need not say hello again: their locks are on the
  // control segment still.
  Clients(const Presence& presence, Journal& journal, Jobs& jobs);

  // `socket` is watched for a hang-up. Of the two descriptors of the control segment that are
  // `lent`, the first becomes its proof of life. A client that is no worker is a launcher.
  core::ClientId admit(core::Descriptor socket, std::span<const core::Descriptor, 2> lent,
                       pid_t pid, const Jobs::Arrival& arrival, std::vector<unsigned> cpus);

  // Whom to ask the kernel about. A hang-up is only a hint: a forked child may hold a socket open.
  enum class Suspects { kHungUp, kEveryone };
  // Reports each death once.
  std::vector<Death> find_deaths(Suspects suspects);

  // The sockets that have yet to hang up, to poll.
  [[nodiscard]] std::vector<int> sockets() const;
  // Whether some client hung up just now and will probably be dead in a moment.
  [[nodiscard]] bool expects_death() const;

  [[nodiscard]] std::size_t count_launchers(const std::string& job);
  [[nodiscard]] std::vector<Facts> workers() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Client {
    core::Descriptor socket;  // none if it came to an earlier daemon
    JobPtr job;
    bool worker;
    std::vector<unsigned> cpus;
    bool dead = false;
    std::optional<Clock::time_point> hung_up = std::nullopt;
  };

  void note_hangups();

  const Presence& presence_;
  Journal& journal_;
  Jobs& jobs_;
  mutable std::mutex mutex_;  // guards the rest
  std::map<core::ClientId, Client> clients_;
};

}  // namespace mvd::daemon
