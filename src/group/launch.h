// What the launcher says about this process, through the environment.
#pragma once

#include <string>

namespace mvd::core {

struct Launch {
  int rank = 0;
  int ranks = 1;
  int local_ranks = 1;  // on this machine, if the launcher tells
  std::string job;
};

// The innermost launcher wins: mvd run, torchrun, Open MPI, MPICH, Slurm. With none, the process is
// rank 0 of 1 in a job that it shares only with the children it forks.
Launch read_launch();

}  // namespace mvd::core
