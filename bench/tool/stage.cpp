#include "stage.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/resources.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "shm/placement.h"
#include "transport/address.h"
#include "worker.h"

namespace mvd::bench {
namespace {

// Zeros that forked children share with us.
template <class T>
std::shared_ptr<T> shared_zeros(std::size_t count) {
  const std::size_t bytes = count * sizeof(T);
  core::check_headroom(bytes);
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) core::fail_system(errno, "map memory for the workers' counts");
  return {static_cast<T*>(memory), [bytes](T* mapped) { munmap(mapped, bytes); }};
}

// Integers move as fast as floats, and their sums stay exact.
Table make_tables(const Session& session, const Subject& subject) {
  const core::Placement placement = core::parse_placement(subject.placement);
  TableSpec spec = {.rows = subject.rows,
                    .cols = subject.cols,
                    .type = Type::i32,
                    .locking = Locking::hogwild,
                    .lifetime = Lifetime::job,
                    .placement = {placement.form, placement.node}};
  session.ensure(kTwin, spec);
  if (subject.locking == "locked") spec.locking = Locking::locked;
  try {
    return session.ensure(kMeasured, spec);
  } catch (const Error&) {
    session.remove(kTwin);
    throw;
  }
}

// Runs body(0), body(1), ... in a process each. When one fails, the others would wait for ever.
void run_workers(std::uint64_t count, Board& board, const auto& body) {
  std::set<pid_t> running;
  const core::ScopeExit end_all([&] {
    for (const pid_t pid : running) kill(pid, SIGKILL);
    for (const pid_t pid : running) waitpid(pid, nullptr, 0);
  });
  const pid_t parent = getpid();
  for (unsigned worker = 0; worker < count; ++worker) {
    if (const pid_t pid = core::checked(fork(), "start a worker"); pid != 0) {
      running.insert(pid);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      if (getppid() == parent) body(worker);
      _exit(0);
    } catch (const std::exception& error) {
      if (board.has_failed.exchange(true)) pause();
      std::strncpy(board.failure.data(), error.what(), board.failure.size() - 1);
      _exit(1);
    }
  }
  while (!running.empty()) {
    int status = 0;
    if (running.erase(core::checked(wait(&status), "wait for the workers")) == 0) continue;
    if (WIFSIGNALED(status))
      core::fail(MVD_SYSTEM, "a worker was ended by a signal: {}", strsignal(WTERMSIG(status)));
    if (status != 0) core::fail(MVD_SYSTEM, "a worker failed: {}", board.failure.data());
  }
}

double seconds_at(const Score& score, double quantile) {
  const auto& bins = score.calls_by_time;
  const auto calls = static_cast<double>(std::accumulate(bins.begin(), bins.end(), 0ULL));
  std::size_t bin = 0;
  for (std::uint64_t below = bins[0]; static_cast<double>(below) < quantile * calls;)
    below += bins[++bin];
  return std::exp2((static_cast<double>(bin) + 0.5) / Score::kBinsPerOctave) * 1e-9;
}

Speed speed_of(const Score& score, std::uint64_t cols) {
  std::array<double, kRounds> rates{};
  std::ranges::transform(score.turns, rates.begin(), [](const Turn& turn) {
    return static_cast<double>(turn.rows) * 1e9 / static_cast<double>(turn.end - turn.start);
  });
  std::ranges::sort(rates);
  const double rows = rates[kRounds / 2];
  return {rows * static_cast<double>(cols * sizeof(std::int32_t)) / 1e9, rows,
          seconds_at(score, 0.5), seconds_at(score, 0.99)};
}

Figures figures_of(const std::array<Score, kWays>& scores, std::uint64_t cols) {
  Figures figures = {speed_of(scores[kByCalls], cols), {}};
  for (const Way way : {kTwinByCalls, kBare}) {
    if (const Speed speed = speed_of(scores[way], cols); speed.gb_per_s > figures.limit.gb_per_s)
      figures.limit = speed;
  }
  return figures;
}

}  // namespace

Session connect_privately() {
  for (const char* variable : {"MVD_ADDRESS", "MVD_FORCE_TCP", "MVD_MEMORY", "MVD_PLACEMENT"})
    unsetenv(variable);
  setenv("MVD_RUNTIME_DIR", (core::private_folder() + "/bench").c_str(), 1);
  setenv("MVD_BACKING", "memfd", 1);
  setenv("MVD_JOB", ("bench-" + core::random_token()).c_str(), 1);
  std::signal(SIGCHLD, SIG_DFL);
  return connect({.threads = 1});  // OpenMP's threads would not survive fork
}

Stage::Stage(Session session, const Subject& subject)
    : session_(std::move(session)),
      measured_(make_tables(session_, subject)),
      added_(shared_zeros<std::uint32_t>(subject.rows)) {}

// If the daemon is gone, the next call says so.
Stage::~Stage() {
  for (const char* name : {kMeasured, kTwin}) mvd_remove(session_.handle(), name);
}

Outcome Stage::run(const Case& trial, const core::Topology& topology, double seconds) const {
  core::check_headroom(trial.workers * worker_bytes(trial));
  const std::shared_ptr<Board> memory = shared_zeros<Board>(1);
  Board& board = *std::construct_at(memory.get());
  pthread_barrierattr_t among_processes;
  pthread_barrierattr_init(&among_processes);
  pthread_barrierattr_setpshared(&among_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board.barrier, &among_processes, static_cast<unsigned>(trial.workers));

  const std::vector<core::Cpus> seats = seats_of(trial, topology);
  const Subject& table = trial.load.table;
  run_workers(trial.workers, board, [&](unsigned worker) {
    topology.pin(seats[worker]);
    work(trial, worker, seconds, board, {added_.get(), table.rows});
  });
  return {trial, figures_of(board.scores[kGet], table.cols),
          figures_of(board.scores[kAdd], table.cols)};
}

Audit Stage::audit() const {
  const View values = measured_.view<const std::int32_t>();
  Audit audit;
  for (std::uint64_t row = 0; row < values.rows(); ++row) {
    const std::uint32_t added = added_.get()[row];
    std::uint32_t lost = 0;  // modulo 2^32, as the sums are
    for (const std::int32_t value : values[row])
      lost = std::max(lost, added - static_cast<std::uint32_t>(value));
    audit.updates += added;
    audit.lost += lost;
  }
  return audit;
}

}  // namespace mvd::bench
