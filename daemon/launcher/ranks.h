#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/running_clock.h"
#include "launcher/binding.h"

namespace mvd::daemon {

// The processes of one job. Each rank leads a session of its own, so that a signal reaches whatever
// it has started, and Ctrl-C reaches it once, through us. For a single-threaded program only.
class Ranks {
 public:
  // Ranks that are told to stop get `grace_seconds` before SIGKILL.
  Ranks(double grace_seconds, std::optional<Binding> binding);
  ~Ranks() { reap(); }

  // Starts so many ranks, passes signals on until all have ended, and returns our exit code.
  int run(const std::vector<std::string>& command, int count,
          std::map<std::string, std::string> variables);

  // Whether the latest run failed, by itself, in a way that another might not.
  [[nodiscard]] bool may_restart();
  // Whether the ranks were told to stop. They may then exit with 0, their work unfinished.
  [[nodiscard]] bool was_interrupted() const { return interrupted_ || hung_up_; }

  static void say(const std::string& text);

 private:
  using Clock = core::RunningClock;
  struct Rank {
    pid_t pid;
    bool running = true;
  };

  [[noreturn]] void become_rank(const std::vector<std::string>& command,
                                const std::map<std::string, std::string>& variables,
                                pid_t launcher) const;
  // False if some rank has already failed, and so no more should start.
  bool start(const std::vector<std::string>& command,
             const std::map<std::string, std::string>& variables);
  void reap();
  void note_exits();
  void stop_when_due();
  void on_signal(int signal);
  void signal_all(int signal) const;

  const std::chrono::duration<double> grace_;
  const std::optional<Binding> binding_;
  sigset_t watched_{};
  sigset_t original_mask_{};
  std::vector<Rank> ranks_;
  int exit_code_ = 0;
  bool interrupted_ = false;  // the user asked the ranks to stop
  bool hung_up_ = false;
  // Both are set at the first failure.
  std::optional<Clock::time_point> terminate_at_;
  std::optional<Clock::time_point> kill_at_;
  bool stopping_ = false;  // from here on, ranks end because we told them to
};

}  // namespace mvd::daemon
