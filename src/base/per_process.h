#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "base/error.h"

namespace mvd::core {

// Holds a T that a forked child must not inherit: threads, mutexes, an identity. The pointer lives
// in a page that the kernel wipes on fork, so the child finds none and makes its own. The parent's
// T is leaked there, since its locks may be held by threads that the child does not have.
template <class T>
class PerProcess {
 public:
  PerProcess() {
    void* page =
        mmap(nullptr, sizeof *cell_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) fail_system(errno, "map a page");
    if (madvise(page, sizeof *cell_, MADV_WIPEONFORK) != 0) {
      const int error = errno;
      munmap(page, sizeof *cell_);
      fail_system(error, "mark a page as wiped on fork");
    }
    cell_ = new (page) std::atomic<T*>(nullptr);
  }
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    delete find();
    munmap(cell_, sizeof *cell_);
  }

  [[nodiscard]] T* find() const { return cell_->load(std::memory_order_acquire); }

  // `make` returns a unique_ptr<T>. Racing threads may each call it; one result is kept.
  template <class Make>
  T& get(const Make& make) {
    T* found = find();
    return found != nullptr ? *found : install(make());
  }
  T& get() {
    return get([] { return std::make_unique<T>(); });
  }

 private:
  T& install(std::unique_ptr<T> made) {
    T* earlier = nullptr;
    return cell_->compare_exchange_strong(earlier, made.get()) ? *made.release() : *earlier;
  }

  std::atomic<T*>* cell_;
};

}  // namespace mvd::core
