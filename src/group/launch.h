// What the launcher says about this process, through the environment.
#pragma once

#include <string>

namespace mvd::core {

struct Launch {
  int rank = 0;
  int ranks = 1;
  bool is_launched = false;
  int local_ranks = 1;          // on this machine, if the launcher tells
  bool spans_machines = false;  // and MPI can reach them
  std::string job;
};

// The innermost launcher wins. With none, the process is rank 0 of 1 in a job that it shares only
// with the children it forks.
Launch read_launch();

// mvd run may be inside another launcher or around one. It records what the others' variables said
// when it started: if they say something else to a worker, that launcher is the inner one.
inline constexpr const char* kOuterLaunchVariable = "MVD_OUTER_LAUNCH";
std::string describe_other_launcher();

}  // namespace mvd::core
