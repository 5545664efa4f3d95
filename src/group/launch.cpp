#include "group/launch.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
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

constexpr Launcher kMvdRun = {"mvd", "MVD_RANK", "MVD_RANKS", "MVD_RANKS", {"", ""}};

// In the order in which they nest, innermost first. Slurm's count is the step's: a batch script is
// one process, whatever SLURM_NTASKS says.
constexpr std::array<Launcher, 4> kOtherLaunchers = {{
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

// MPICH's launcher gives no id, but one process of it serves every rank on the machine.
std::string mpich_job() {
  if (std::string port = environment("PMI_PORT"); !port.empty()) return port;
  ucred server{};
  socklen_t size = sizeof server;
  const int socket = environment_integer("PMI_FD", 0, INT_MAX).value_or(-1);
  const bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &server, &size) == 0;
  return std::to_string(known ? server.pid : getppid());
}

std::string named_job(const Launcher& launcher) {
  std::string job = launcher.name;
  for (const char* variable : launcher.job) {
    if (const std::string part = environment(variable); !part.empty()) job += "-" + part;
  }
  return job;
}

bool is_present(const Launcher& launcher) {
  return !environment(launcher.rank).empty() && !environment(launcher.ranks).empty();
}

const Launcher* other_launcher() {
  const auto* found = std::ranges::find_if(kOtherLaunchers, is_present);
  return found != kOtherLaunchers.end() ? found : nullptr;
}

const Launcher* innermost_launcher() {
  const Launcher* other = other_launcher();
  if (!is_present(kMvdRun)) return other;
  const std::string outer = environment(kOuterLaunchVariable);
  return other != nullptr && !outer.empty() && outer != describe_other_launcher() ? other
                                                                                  : &kMvdRun;
}

}  // namespace

std::string describe_other_launcher() {
  const Launcher* other = other_launcher();
  if (other == nullptr) return "none";
  return fmt::format("{}:{}/{}", named_job(*other), environment(other->rank),
                     environment(other->ranks));
}

Launch read_launch() {
  Launch launch{.job = kOwnJob};
  if (const Launcher* launcher = innermost_launcher()) {
    launch.is_launched = true;
    launch.ranks = *environment_integer(launcher->ranks, 1, INT_MAX);
    launch.rank = *environment_integer(launcher->rank, 0, launch.ranks - 1);
    launch.local_ranks = environment_integer(launcher->local_ranks, 1, INT_MAX).value_or(1);
    if (launcher != &kMvdRun && launcher != kOtherLaunchers.data()) {  // those two know no MPI
      launch.spans_machines =
          environment(launcher->local_ranks).empty()
              ? environment_integer("SLURM_STEP_NUM_NODES", 1, INT_MAX).value_or(1) > 1
              : launch.local_ranks < launch.ranks;
    }
    launch.job = named_job(*launcher);
    if (launch.job == "pmi") launch.job = fmt::format("pmi-{}", mpich_job());
  }
  if (std::string job = environment("MVD_JOB"); !job.empty()) launch.job = std::move(job);
  return launch;
}

}  // namespace mvd::core
