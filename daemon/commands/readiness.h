#pragma once

#include <optional>
#include <string>

#include "base/descriptor.h"

namespace mvd::daemon {

// How a daemon parts from whoever started it, and tells them that it serves.
class Readiness {
 public:
  // Both fork, so no thread may have started. They return the exit code in the parent.
  //
  // For a job's daemon, which leaves the session, folder and CPUs of the worker that started it.
  std::optional<int> leave_worker();
  // For mvd serve --detach. The parent waits until the daemon is ready or has failed.
  std::optional<int> detach(const std::string& log_path);

  // Also tells systemd.
  void announce();

 private:
  std::string log_path_;  // that takes the place of standard error
  core::Descriptor parent_;
};

}  // namespace mvd::daemon
