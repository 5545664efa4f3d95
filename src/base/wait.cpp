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

}  // namespace

double Wait::remaining() const {
  return limit_.seconds - std::chrono::duration<double>(Clock::now() - start_).count();
}

timespec Wait::next_slice() const {
  return {0, static_cast<long>(std::clamp(remaining(), 0.0, kLongestSlice) * 1e9)};
}

bool Wait::expired() const {
  if (limit_.cancelled != nullptr && limit_.cancelled->load()) {
    fail(MVD_CANCELLED, "the wait was cancelled");
  }
  return remaining() <= 0;
}

void Wait::back_off() {
  std::this_thread::sleep_for(pause_);
  pause_ = std::min(pause_ * 2, kLongestPause);
}

void Wait::sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen) const {
  const timespec slice = next_slice();
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &slice, nullptr, 0);
}

bool Wait::until_ready(int fd, short events) const {
  do {
    pollfd entry{fd, events, 0};
    const timespec slice = next_slice();
    const int ready = ppoll(&entry, 1, &slice, nullptr);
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
