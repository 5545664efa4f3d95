// Waiting with a deadline: by spinning, by sleeping, on a futex or on a descriptor.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/running_clock.h"

namespace mvd::core {

inline constexpr double kDefaultTimeout = 60;

struct WaitLimit {
  double seconds = kDefaultTimeout;  // may be infinite
  const std::atomic<bool>* cancelled = nullptr;
};

// As mvd_check_waits, for the waits that can be cancelled.
void check_waits(int (*check)(void*), void* context);

// One wait. Every sleep is short, so that callers notice cancellation and a dead peer. Its time is
// RunningClock's: a block of the caller's own, outside any Wait, counts for kLongestGap at most.
class Wait {
 public:
  explicit Wait(const WaitLimit& limit) : limit_(limit), start_(Clock::now()) {}

  // Throws MVD_CANCELLED if the wait was cancelled.
  [[nodiscard]] bool expired() const;
  [[nodiscard]] double seconds() const { return limit_.seconds; }

  // Sleeps 20 us at first and 1 ms in the end.
  void back_off();

  // Sleeps for a while, unless `word` differs from `seen` or is woken.
  void sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen) const;

  // False if the deadline came before one of the poll events.
  [[nodiscard]] bool until_ready(int fd, short events) const;

  // Returns sleep(longest), which must block for no longer than that.
  template <class Sleep>
  auto sleep_with(const Sleep& sleep) const {
    const auto result = sleep(next_slice());
    note_waking();
    return result;
  }

 private:
  using Clock = RunningClock;
  static void note_waking();
  [[nodiscard]] double elapsed() const;
  [[nodiscard]] bool is_cancelled() const;
  [[nodiscard]] std::chrono::nanoseconds next_slice() const;

  WaitLimit limit_;
  Clock::time_point start_;
  std::chrono::microseconds pause_{20};
  mutable double checked_after_ = 0;  // seconds
};

// Sleeps with no deadline, unless `word` differs from `seen`. Only for a thread of this process.
void sleep_until_woken(const std::atomic<std::uint32_t>& word, std::uint32_t seen);

// Wakes every thread, of any process, that sleeps on `word`.
void wake_all(const std::atomic<std::uint32_t>& word);

// Polls `done` for about 5 us, which is less than a sleep costs.
template <class Done>
bool spin_until(const Done& done) {
  for (int spins = 0; spins < 200; ++spins) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

// Polls `done` and offers the CPU to others, for longer than it takes to wake a sleeper. Any
// shorter, and two ranks that wake each other would each fall asleep in the meantime, round after
// round.
template <class Done>
bool yield_until(const Done& done) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  for (; !done(); sched_yield()) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

}  // namespace mvd::core
