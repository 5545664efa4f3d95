#include "group/launch.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

struct Launcher {
  const char* name;
  const char* rank;
  const char* ranks;
  const char* local_ranks;
  std::array<const char*, 2> job;  // together they tell one job from another
};

// Slurm's count is the step's: a batch script is one process, whatever SLURM_NTASKS says.
constexpr std::array<Launcher, 5> kLaunchers = {{
    {"mvd", "MVD_RANK", "MVD_RANKS", "MVD_RANKS", {"", ""}},
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"MASTER_ADDR", "MASTER_PORT"}},
    {"ompi",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", ""}},
    {"pmi", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

// Chosen at load, so that children forked before the first connection share it.
const std::string kOwnJob = "solo-" + random_token();

std::string job_of(const Launcher& launcher) {
  std::string job = launcher.name;
  for (const char* variable : launcher.job) {
    if (const std::string part = environment(variable); !part.empty()) job += "-" + part;
  }
  // MPICH's launcher gives no id, but it is the parent of every rank on the machine.
  if (job == "pmi") job += fmt::format("-{}", getppid());
  return job;
}

}  // namespace

Launch read_launch() {
  Launch launch{.job = kOwnJob};
  for (const Launcher& launcher : kLaunchers) {
    if (environment(launcher.rank).empty() || environment(launcher.ranks).empty()) continue;
    launch.ranks = *environment_integer(launcher.ranks, 1, INT_MAX);
    launch.rank = *environment_integer(launcher.rank, 0, launch.ranks - 1);
    launch.local_ranks = environment_integer(launcher.local_ranks, 1, INT_MAX).value_or(1);
    launch.job = job_of(launcher);
    break;
  }
  if (std::string job = environment("MVD_JOB"); !job.empty()) launch.job = std::move(job);
  return launch;
}

}  // namespace mvd::core
