#include "base/wait.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <thread>

#include "base/error.h"

namespace mvd::core {
namespace {

constexpr double kLongestSlice = 0.02;  // how late a sleeper notices cancellation or a dead daemon
constexpr std::chrono::microseconds kLongestPause{1000};

struct WaitCheck {
  int (*check)(void*) = nullptr;
  void* context = nullptr;
};
thread_local WaitCheck own_check;

}  // namespace

void check_waits(int (*check)(void*), void* context) { own_check = {check, context}; }

double Wait::elapsed() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

bool Wait::is_cancelled() const {
  if (limit_.cancelled == nullptr) return false;
  if (limit_.cancelled->load()) return true;
  if (own_check.check == nullptr || elapsed() < checked_after_ + kLongestSlice) return false;
  checked_after_ = elapsed();
  return own_check.check(own_check.context) != 0;
}

std::chrono::nanoseconds Wait::next_slice() const {
  return std::chrono::nanoseconds(
      static_cast<long>(std::clamp(limit_.seconds - elapsed(), 0.0, kLongestSlice) * 1e9));
}

// A sleep that took far longer than it was meant to was a suspension.
void Wait::note_waking() {
  Clock::now(std::chrono::nanoseconds(static_cast<long>(2 * kLongestSlice * 1e9)));
}

bool Wait::expired() const {
  if (is_cancelled()) fail(MVD_CANCELLED, "the wait was cancelled");
  return elapsed() >= limit_.seconds;
}

void Wait::back_off() {
  Clock::now();  // so that what came before is not taken for a part of the sleep
  std::this_thread::sleep_for(pause_);
  note_waking();
  pause_ = std::min(pause_ * 2, kLongestPause);
}

void Wait::sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen) const {
  sleep_with([&](std::chrono::nanoseconds longest) {
    const timespec slice{0, longest.count()};
    return syscall(SYS_futex, &word, FUTEX_WAIT, seen, &slice, nullptr, 0);
  });
}

bool Wait::until_ready(int fd, short events) const {
  do {
    pollfd entry{fd, events, 0};
    const int ready = sleep_with([&](std::chrono::nanoseconds longest) {
      const timespec slice{0, longest.count()};
      return ppoll(&entry, 1, &slice, nullptr);
    });
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) fail_system(errno, "wait for a socket");
  } while (!expired());
  return false;
}

void sleep_until_woken(const std::atomic<std::uint32_t>& word, std::uint32_t seen) {
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, nullptr, nullptr, 0);
}

void wake_all(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace mvd::core
