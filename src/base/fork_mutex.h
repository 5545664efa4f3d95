#pragma once

#include <pthread.h>

#include <mutex>

#include "base/error.h"

namespace mvd::core {

// A mutex that fork() takes too, so that a child finds it free and what it guards whole. There is
// one for each `Tag`, at namespace scope.
template <class Tag>
class ForkMutex {
 public:
  ForkMutex() noexcept : fault_(pthread_atfork(lock, unlock, unlock)) {}

  // Throws if forks do not know of it.
  void check() const {
    if (fault_ != 0) fail_system(fault_, "register a fork handler");
  }
  static void lock() { mutex.lock(); }
  static void unlock() { mutex.unlock(); }

 private:
  static constinit inline std::mutex mutex;
  const int fault_;
};

}  // namespace mvd::core
