#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/processes.h"
#include "service/job.h"

namespace mvd::daemon {

// The jobs, and how long each lasts. A **run** of a job goes on while it has a client or a launcher
// that lives, or is held. Its objects then go, unless the job is kept. Any thread may call it.
class Jobs {
 public:
  // Removed objects, for the caller to let go of outside its locks: unmapping is slow.
  using Removed = std::vector<ObjectPtr>;

  struct Arrival {
    std::string job;
    bool worker;
    std::optional<core::ProcessId> launcher = std::nullopt;
    std::optional<core::ProcessId> mvd_run = std::nullopt;
    std::optional<int> attempt = std::nullopt;  // if the launcher restarts its ranks
    bool is_remote = false;
    bool is_named = false;  // mvd run --job
  };

  // It has the jobs that the journal has, with no clients yet. With `has_state_folder`, named jobs
  // last.
  Jobs(Registry& registry, bool has_state_folder);

  JobPtr enter(const Arrival& arrival, Removed& removed);
  // For a client of an earlier daemon.
  JobPtr reenter(const std::string& id);
  // A client that is no worker gives its `process`, which may be known as a launcher too.
  void leave(const Job& job, pid_t process, Removed& removed);
  // Ends the runs whose launchers have gone, and forgets kept jobs that have no objects.
  void end_unattended();
  [[nodiscard]] bool any_is_running() const;

  void relaunch(const JobPtr& job);
  // Its launcher has seen it succeed.
  void finish(const std::string& id);

  // The job of that id. If it is not running, it is kept until it has run.
  JobPtr expect(const std::string& id, bool is_lasting = false);
  // Lets no run end for so long, or until a client comes to it.
  using Clock = std::chrono::steady_clock;  // which is the same in a successor
  // For remote workers to come back, or to be started again.
  static constexpr std::chrono::minutes kTimeToReturn{5};
  void hold(const std::string& id, Clock::duration time);

  [[nodiscard]] bool is_lasting(const std::string& id) const;
  [[nodiscard]] bool is_held(const std::string& id) const;
  [[nodiscard]] bool has_clients(const std::string& id) const;
  [[nodiscard]] JobPtr find(const std::string& id) const;  // null if there is none
  [[nodiscard]] std::vector<JobPtr> all() const;

 private:
  // A kept job loses only objects that a run has used: any run with a worker, or if it is lasting,
  // one that has succeeded.
  enum class Keeping : std::uint8_t { kNone, kUntilRun, kLasting };
  struct Entry {
    [[nodiscard]] bool is_running() const {
      return clients > 0 || !launchers.empty() || Clock::now() < held_until;
    }

    JobPtr job;
    std::size_t clients = 0;
    Keeping keeping = Keeping::kNone;
    bool run_counts = false;
    bool has_run = false;  // and that has yet to be ended
    std::vector<core::ProcessId> launchers = {};
    int attempt = 0;
    // Of other machines, where it cannot be seen whether they live.
    std::vector<core::ProcessId> remote_launchers = {};
    Clock::time_point held_until = {};
  };
  using Entries = std::map<std::string, Entry>;

  Entry& entry_of(const std::string& id);
  void record(const Entry& entry);
  void end_if_unattended(Entries::iterator place, Removed& removed);
  void forget(Entries::iterator place, Removed& removed);

  Registry& registry_;
  const bool has_state_folder_;
  mutable std::mutex mutex_;  // guards the rest
  Entries entries_;
};

}  // namespace mvd::daemon
