#include "group/launch.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <functional>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/resources.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mvd::core {
namespace {

struct Launcher {
  const char* name;
  const char* rank;
  const char* ranks;
  const char* local_ranks;
  std::array<const char*, 2> job;  // together they tell one job from another
  std::array<std::string_view, 5> programs =
      {};  // how the names of those that start its ranks begin
};

constexpr Launcher kMvdRun = {"mvd", "MVD_RANK", "MVD_RANKS", "MVD_RANKS", {"", ""}};

// Where one process has set the variables of several, the first counts. Slurm's count is the
// step's: a batch script is one process, whatever SLURM_NTASKS says.
constexpr std::array<Launcher, 4> kOtherLaunchers = {{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"MASTER_ADDR", "MASTER_PORT"}},
    {"ompi",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", ""},
     {"mpirun", "mpiexec", "orte", "prte", "slurmstepd"}},
    {"pmi",
     "PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALNRANKS",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     {"hydra_pmi", "slurmstepd"}},
    {"slurm",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     {"slurmstepd"}},
}};
constexpr const Launcher& kTorchrun = kOtherLaunchers[0];
constexpr const char* kTorchAttempt = "TORCHELASTIC_RESTART_COUNT";

// Taken at load, so that children forked before the first connection share their parent's job.
const pid_t kLoadedBy = getpid();
const auto kLoadedAt = std::chrono::system_clock::now();

std::string own_job() {
  return fmt::format("solo-{}-{:x}", kLoadedBy, kLoadedAt.time_since_epoch().count());
}

// torch.multiprocessing.spawn starts its own program again for each rank, and says nothing of them
// in the environment but where they meet.
std::optional<std::string> spawned_job() {
  const std::string port = environment("MASTER_PORT");
  std::error_code unknown;
  if (port.empty() || kLoadedBy != getpid() ||
      !std::filesystem::equivalent("/proc/self/exe", fmt::format("/proc/{}/exe", getppid()),
                                   unknown))
    return std::nullopt;
  return fmt::format("torchrun-{}-{}", getppid(), port);
}

int count_in(const char* variable) { return environment_integer(variable, 1, INT_MAX).value_or(1); }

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

// The nearest ancestor that did not start with our values of the variables has set them.
std::size_t setter_of(std::initializer_list<const char*> variables,
                      const std::vector<Process>& ancestors) {
  const auto has_ours = [&](const Process& process) {
    std::map<std::string, std::string> theirs = environment_of(process.id.pid);
    return std::ranges::all_of(
        variables, [&](const char* variable) { return theirs[variable] == environment(variable); });
  };
  return std::ranges::find_if_not(ancestors, has_ours) - ancestors.begin();
}

// Of torchrun's, only those that a wrapper script has no reason to change.
std::size_t setter_of(const Launcher& launcher, const std::vector<Process>& ancestors) {
  if (&launcher == &kTorchrun && !environment(kTorchAttempt).empty())
    return setter_of({kTorchAttempt, "TORCHELASTIC_RUN_ID", "ROLE_RANK"}, ancestors);
  return setter_of({launcher.rank, launcher.ranks, launcher.job[0], launcher.job[1]}, ancestors);
}

const Launcher* innermost_launcher() {
  std::vector<const Launcher*> others;
  for (const Launcher& other : kOtherLaunchers) {
    if (is_present(other)) others.push_back(&other);
  }
  const std::string outer = environment(kOuterLaunchVariable);
  if (is_present(kMvdRun) &&
      (others.empty() || outer.empty() || outer == describe_other_launchers()))
    return &kMvdRun;
  if (others.size() < 2) return others.empty() ? nullptr : others.front();
  const std::vector<Process> above = ancestors();
  return std::ranges::min(others, {},
                          [&](const Launcher* other) { return setter_of(*other, above); });
}

// Only a process that is known for a launcher: a shell that has set RANK outlives many jobs.
std::optional<ProcessId> process_of(const Launcher& launcher) {
  const std::vector<Process> above = ancestors();
  const std::size_t setter = setter_of(launcher, above);
  if (setter == above.size()) return std::nullopt;
  const auto runs = [&](std::string_view program) {
    return !program.empty() && above[setter].name.starts_with(program);
  };
  bool is_known = std::ranges::any_of(launcher.programs, runs);
  if (&launcher == &kMvdRun) is_known = above[setter].name == "mvd";
  if (&launcher == &kTorchrun) is_known = !environment(kTorchAttempt).empty();
  return is_known ? std::optional(above[setter].id) : std::nullopt;
}

// A script often copies an outer launcher's numbers into PyTorch's variables.
bool spans_machines(const Launcher& launcher, int ranks) {
  if (!environment(launcher.local_ranks).empty()) return count_in(launcher.local_ranks) < ranks;
  return std::ranges::any_of(kOtherLaunchers, [&](const Launcher& other) {
    if (!is_present(other) || count_in(other.ranks) != ranks) return false;
    return environment(other.local_ranks).empty()
               ? &other != &kTorchrun && count_in("SLURM_STEP_NUM_NODES") > 1
               : count_in(other.local_ranks) < ranks;
  });
}

// A rank that has other CPUs than its launcher has been bound, and ranks are spread evenly.
int cpu_sharers(const Launch& launch) {
  if (launch.local_ranks == 1) return 1;
  const std::uint64_t own = affinity_cpus();
  const std::uint64_t all = cpus_of(launch.launcher ? launch.launcher->pid : getppid());
  if (all == 0) return launch.local_ranks;
  return all < own ? 1 : static_cast<int>((launch.local_ranks * own + all - 1) / all);
}

std::string job_of(const Launcher& launcher, const Launch& launch) {
  // Its port may change with a restart, and the next job may have the same one.
  if (&launcher == &kTorchrun && launch.launcher) {
    if (!launch.spans_machines)
      return fmt::format("torchrun-{}-{}", launch.launcher->pid, launch.launcher->started);
    if (const std::string run = environment("TORCHELASTIC_RUN_ID"); !run.empty() && run != "none")
      return "torchrun-" + run;
  }
  // Every program in the shell of srun --pty, or in a pod, is rank 0 of 1.
  if (launch.ranks == 1) return own_job();
  const std::string job = named_job(launcher);
  return job == "pmi" ? "pmi-" + mpich_job() : job;
}

}  // namespace

std::string describe_other_launchers() {
  std::string text = "launchers";
  for (const Launcher& other : kOtherLaunchers) {
    if (!is_present(other)) continue;
    text += fmt::format(" {}:{}/{}", named_job(other), environment(other.rank),
                        environment(other.ranks));
  }
  return text;
}

Launch read_launch() {
  Launch launch{.job = spawned_job().value_or(own_job())};
  if (const Launcher* launcher = innermost_launcher()) {
    launch.is_launched = true;
    launch.ranks = count_in(launcher->ranks);
    launch.rank = *environment_integer(launcher->rank, 0, launch.ranks - 1);
    launch.local_ranks = count_in(launcher->local_ranks);
    launch.spans_machines = spans_machines(*launcher, launch.ranks);
    launch.has_mpi = launcher != &kMvdRun && launcher != &kTorchrun;
    if (const std::optional<ProcessId> process = process_of(*launcher)) {
      launch.started_by = process->pid;
      if (launcher == &kTorchrun || (launch.has_mpi && launch.ranks > 1)) launch.launcher = process;
    }
    if (launcher == &kTorchrun)
      launch.attempt = environment_integer(kTorchAttempt, 0, INT_MAX).value_or(0);
    launch.cpu_sharers = cpu_sharers(launch);
    launch.job = job_of(*launcher, launch);
  }
  if (is_present(kMvdRun)) launch.mvd_run = process_of(kMvdRun);
  if (std::string job = environment("MVD_JOB"); !job.empty()) {
    launch.job = std::move(job);
    launch.is_job_named = true;
  }
  return launch;
}

// Operators that start a pod for each rank say nothing of machines but this.
bool is_master_elsewhere(const Launch& launch) {
  const std::string master = environment("MASTER_ADDR");
  if (launch.has_mpi || launch.rank == 0 || launch.local_ranks == launch.ranks || master.empty())
    return false;
  addrinfo* found = nullptr;
  if (getaddrinfo(master.c_str(), nullptr, nullptr, &found) != 0) return false;
  const ScopeExit free_found([&] { freeaddrinfo(found); });
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const Descriptor probe(socket(each->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe &&
        (bind(probe.get(), each->ai_addr, each->ai_addrlen) == 0 || errno != EADDRNOTAVAIL))
      return false;
  }
  return true;
}

}  // namespace mvd::core
