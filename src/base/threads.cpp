#include "base/threads.h"

#include <omp.h>
#include <sched.h>
#include <csignal>

#include <atomic>
#include <chrono>
#include <exception>

#include "base/openmp_threads.h"
#include "base/per_process.h"
#include "base/scope_exit.h"
#include "base/wait.h"

namespace mvd::core {
namespace {

class Job {
 public:
  Job(std::size_t parts, const std::function<void(std::size_t)>& work)
      : parts_(parts), work_(work) {}

  void take_parts() noexcept {
    try {
      for (std::size_t part = next_++; part < parts_ && !failed_; part = next_++) work_(part);
    } catch (const std::exception&) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const std::size_t parts_;
  const std::function<void(std::size_t)>& work_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// OpenMP regions start only on the leader, a thread made in this process. libgomp ties a thread
// pool to the thread that began a region; after a fork that pool has no threads, and the forking
// thread would wait for them for ever, whether the region was ours or the host program's.
class Team {
 public:
  void run(Job& job, unsigned helpers) {
    if (busy_.exchange(true, std::memory_order_acquire)) return job.take_parts();
    if (has_leader()) {
      job_ = &job;
      helpers_ = helpers;
      announce(kOffered);
    }
    job.take_parts();
    std::uint32_t state = kOffered;
    if (!state_.compare_exchange_strong(state, kIdle)) await(kIdle);
    busy_.store(false, std::memory_order_release);
  }

 private:
  enum State : std::uint32_t { kIdle, kOffered, kTaken };
  // Measured: a thread that sleeps comes too late to help with a call of 2 MiB, and a short
  // backward pass between two calls takes half this long.
  static constexpr std::chrono::microseconds kSpinTime{600};

  bool has_leader() noexcept {
    try {
      if (!started_) start_quiet_thread([this] { lead(); }).detach();
      started_ = true;
    } catch (const std::exception&) {
      // No thread to be had: the caller does all the parts.
    }
    return started_;
  }

  [[noreturn]] void lead() {
    for (unsigned pool = 1;;) {
      await(kOffered);
      std::uint32_t state = kOffered;
      if (!state_.compare_exchange_strong(state, kTaken)) continue;
      // libgomp ends the process if it is refused a thread.
      const unsigned size =
          helpers_ > pool ? pool + openmp_threads_to_be_had(helpers_ - pool) : helpers_;
      if (size > 1) {
        pool = size;
#pragma omp parallel num_threads(size)
        job_->take_parts();
      } else {
        job_->take_parts();  // for a region of one thread, libgomp would allocate every time
      }
      announce(kIdle);
    }
  }

  // A sleeper counts itself before it looks at the state, and we set the state before we look at
  // the count, all sequentially consistent: one of the two sees the other.
  void announce(State state) {
    state_ = state;
    if (sleepers_ > 0) wake_all(state_);
  }

  void await(State wanted) {
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    do {
      if (spin_until([&] { return state_ == wanted; })) return;
      sched_yield();  // the program's own threads may want this CPU
    } while (std::chrono::steady_clock::now() < end);
    ++sleepers_;
    for (std::uint32_t seen = state_; seen != wanted; seen = state_)
      sleep_until_woken(state_, seen);
    --sleepers_;
  }

  std::atomic<bool> busy_ = false;
  std::atomic<std::uint32_t> state_ = kIdle;
  std::atomic<int> sleepers_ = 0;
  // Written by the caller that set busy_, and published to the leader by state_.
  bool started_ = false;
  Job* job_ = nullptr;
  unsigned helpers_ = 0;
};

ProcessWide<Team> teams;

}  // namespace

std::thread start_quiet_thread(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  return std::thread(std::move(body));
}

void run_parts(std::size_t parts, unsigned threads, const std::function<void(std::size_t)>& work) {
  Job job(parts, work);
  if (parts < threads) threads = static_cast<unsigned>(parts);
  if (threads < 2 || omp_in_parallel() != 0) {
    job.take_parts();
  } else {
    teams.get().run(job, threads - 1);
  }
  job.rethrow();
}

}  // namespace mvd::core
