#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "service/job.h"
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

  explicit Clients(const Presence& presence) : presence_(presence) {}

  // `socket` is watched for a hang-up. `life` becomes the client's proof of life. A client that is
  // no worker is a launcher.
  core::ClientId admit(core::Descriptor socket, const core::Descriptor& life, pid_t pid,
                       const std::string& job, bool worker);

  // Whom to ask the kernel about. A hang-up is only a hint: a forked child may hold a socket open.
  enum class Suspects { kHungUp, kEveryone };
  // Reports each death once.
  std::vector<Death> find_deaths(Suspects suspects);

  // The sockets that have yet to hang up, to poll.
  [[nodiscard]] std::vector<int> sockets() const;
  // Whether some client hung up just now and will probably be dead in a moment.
  [[nodiscard]] bool expects_death() const;

  // A job is kept, with no client, only for as long as it has objects.
  void forget_empty_jobs();
  // The job of that id. If it has no client, it is kept until a worker comes.
  JobPtr expect_job(const std::string& id);
  // Keeps every job until its next worker comes.
  void keep_jobs();
  // Keeps a job, whatever workers come and go, until its only launcher finishes it.
  void make_lasting(const std::string& id);
  void finish_job(const std::string& id);
  [[nodiscard]] bool is_kept(const std::string& id) const;

  [[nodiscard]] bool empty() const;
  [[nodiscard]] bool has_clients(const std::string& job) const;
  [[nodiscard]] JobPtr job(const std::string& id) const;  // null if there is none
  [[nodiscard]] std::vector<JobPtr> jobs() const;
  [[nodiscard]] std::vector<Facts> workers() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Client {
    core::Descriptor socket;
    JobPtr job;
    bool worker;
    bool dead = false;
    std::optional<Clock::time_point> hung_up = std::nullopt;
  };

  struct KeptJob {
    JobPtr job;
    bool lasts = false;
  };

  void note_hangups();
  [[nodiscard]] JobPtr job_locked(const std::string& id) const;

  const Presence& presence_;
  mutable std::mutex mutex_;  // guards the rest
  std::map<core::ClientId, Client> clients_;
  std::map<std::string, KeptJob> kept_;
  std::uint64_t serial_ = 1;  // the daemon's own is 1
  unsigned workers_ = 0;
};

}  // namespace mvd::daemon
