// What the launcher says about this process, through the environment.
#pragma once

#include <optional>
#include <string>

#include "base/processes.h"

namespace mvd::core {

struct Launch {
  int rank = 0;
  int ranks = 1;
  bool is_launched = false;
  int local_ranks = 1;  // on this machine, if the launcher tells
  int cpu_sharers = 1;  // of those, the ones that may run on this rank's CPUs
  bool spans_machines = false;
  bool has_mpi = false;
  std::string job;
  bool is_job_named = false;  // by the user
  // The job lasts as long as one of these does, though no rank is connected.
  std::optional<ProcessId> mvd_run = std::nullopt;
  std::optional<ProcessId> launcher = std::nullopt;
  pid_t started_by = 0;  // a launcher, also one that the job does not last by
  int attempt = 0;       // how often the launcher has started the ranks again
};

// The innermost launcher wins. With none, the process is rank 0 of 1 in a job that it shares only
// with the children it forks.
Launch read_launch();

// mvd run sets this to the job's id, if the user has named the job.
inline constexpr const char* kNamedRunVariable = "MVD_NAMED_RUN";

// Whether rank 0 of a PyTorch job is on another machine. It may ask a name server.
bool is_master_elsewhere(const Launch& launch);

// mvd run may be inside another launcher or around one. It records what the others' variables said
// when it started: if they say something else to a worker, that launcher is the inner one.
inline constexpr const char* kOuterLaunchVariable = "MVD_OUTER_LAUNCH";
std::string describe_other_launchers();

}  // namespace mvd::core
