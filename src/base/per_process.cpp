#include "base/per_process.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>

#include "base/error.h"

namespace mvd::core {

// All of the process's pointers. A fork holds the mutex, so the child finds the list whole.
struct ForkClearedPointer::List {
  static void clear_in_child() {
    for (ForkClearedPointer* each = first; each != nullptr; each = each->next_)
      each->cell_->store(nullptr);
    mutex.unlock();
  }

  static constinit inline std::mutex mutex;
  static constinit inline ForkClearedPointer* first = nullptr;
  static const int handler_fault;
};

const int ForkClearedPointer::List::handler_fault =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, clear_in_child);

ForkClearedPointer::ForkClearedPointer() noexcept {
  void* const page =
      mmap(nullptr, sizeof *cell_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED) {
    if (madvise(page, sizeof *cell_, MADV_WIPEONFORK) == 0) {  // gVisor refuses
      cell_ = new (page) std::atomic<void*>(nullptr);
    } else {
      munmap(page, sizeof *cell_);
    }
  }
  const std::lock_guard lock(List::mutex);
  next_ = List::first;
  if (next_ != nullptr) next_->previous_ = this;
  List::first = this;
}

ForkClearedPointer::~ForkClearedPointer() {
  {
    const std::lock_guard lock(List::mutex);
    (previous_ != nullptr ? previous_->next_ : List::first) = next_;
    if (next_ != nullptr) next_->previous_ = previous_;
  }
  if (cell_ != &unwiped_) munmap(cell_, sizeof *cell_);
}

bool ForkClearedPointer::set_once(void* value) {
  if (cell_ == &unwiped_ && List::handler_fault != 0)
    fail_system(List::handler_fault, "register a fork handler");
  void* earlier = nullptr;
  if (!cell_->compare_exchange_strong(earlier, value)) return false;
  unwiped_ = value;  // for leak checkers, which do not look into the page
  return true;
}

}  // namespace mvd::core
