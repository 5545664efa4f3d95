#include "base/openmp_threads.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <string_view>

namespace mvd::core {
namespace {

constexpr std::size_t kLeastStackBytes = 128 << 10;  // that any call fits in

// What libgomp gives a thread, or 0 for the default: a number of KiB, or one with a unit.
std::size_t chosen_stack_bytes() noexcept {
  for (const char* variable : {"OMP_STACKSIZE", "GOMP_STACKSIZE"}) {
    const char* const text = std::getenv(variable);
    if (text == nullptr) continue;
    char* rest = nullptr;
    const std::size_t number = std::strtoul(text, &rest, 10);
    if (rest == text) continue;
    while (std::isspace(static_cast<unsigned char>(*rest)) != 0) ++rest;
    const int letter = *rest == '\0' ? 'k' : std::tolower(static_cast<unsigned char>(*rest));
    const std::size_t unit = std::string_view("bkmg").find(static_cast<char>(letter));
    if (unit != std::string_view::npos && number <= SIZE_MAX >> (10 * unit))
      return number << (10 * unit);
  }
  return 0;
}

const std::size_t kOpenMpStackBytes = chosen_stack_bytes();  // at load, as libgomp reads it

struct TrialThread {
  static void* run(void* argument) {
    auto& own = *static_cast<TrialThread*>(argument);
    own.id = syscall(SYS_gettid);
    const std::lock_guard until_counted(*own.counting);
    return nullptr;
  }

  // A thread that has been joined counts against the limits until the kernel has let it go.
  void await_end() const {
    pthread_join(handle, nullptr);
    for (int naps = 0; naps < 1000 && syscall(SYS_tgkill, getpid(), id, 0) == 0; ++naps) usleep(50);
  }

  std::mutex* counting;
  pthread_t handle{};
  long id = 0;
};

}  // namespace

unsigned openmp_threads_to_be_had(unsigned wanted) noexcept {
  if (kOpenMpStackBytes != 0 && kOpenMpStackBytes < kLeastStackBytes) return 0;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (kOpenMpStackBytes != 0) pthread_attr_setstacksize(&attributes, kOpenMpStackBytes);
  std::mutex counting;
  std::list<TrialThread> started;
  try {
    const std::lock_guard until_counted(counting);
    while (started.size() < wanted) {
      TrialThread& next = started.emplace_back(TrialThread{&counting});
      if (pthread_create(&next.handle, &attributes, TrialThread::run, &next) == 0) continue;
      started.pop_back();
      break;
    }
  } catch (const std::exception&) {
    // With no memory, that is all there are.
  }
  pthread_attr_destroy(&attributes);
  for (const TrialThread& thread : started) thread.await_end();
  return static_cast<unsigned>(started.size());
}

}  // namespace mvd::core
