#pragma once

#include <atomic>
#include <memory>

namespace mvd::core {

// A pointer that is null again in a forked child. A fork handler clears it. Where the kernel
// allows, it also lies in a page that is wiped on fork, for the forks that run no handlers.
class ForkClearedPointer {
 public:
  ForkClearedPointer() noexcept;
  ForkClearedPointer(const ForkClearedPointer&) = delete;
  ForkClearedPointer& operator=(const ForkClearedPointer&) = delete;
  ~ForkClearedPointer();

  [[nodiscard]] void* load() const { return cell_->load(std::memory_order_acquire); }
  // False if it was not null.
  bool set_once(void* value);

 private:
  struct List;

  std::atomic<void*>* cell_ = &unwiped_;
  std::atomic<void*> unwiped_ = nullptr;
  // Guarded by the list's mutex.
  ForkClearedPointer* previous_ = nullptr;
  ForkClearedPointer* next_ = nullptr;
};

// Holds a T that a forked child must not inherit: threads, mutexes, an identity. The child finds
// none and makes its own. The parent's T is leaked there, since its locks may be held by threads
// that the child does not have.
template <class T>
class PerProcess {
 public:
  ~PerProcess() { delete find(); }

  [[nodiscard]] T* find() const { return static_cast<T*>(pointer_.load()); }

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
    return pointer_.set_once(made.get()) ? *made.release() : *find();
  }

  ForkClearedPointer pointer_;
};

// A PerProcess for namespace scope. It is made at load, where no fork can interrupt it, and that
// cannot fail. It is never destroyed, since a program may call us from its own destructors.
template <class T>
union ProcessWide {
  ProcessWide() noexcept : held() {}
  ~ProcessWide() {}  // NOLINT(modernize-use-equals-default): that would be a deleted one

  T& get() { return held.get(); }

  PerProcess<T> held;
};

}  // namespace mvd::core
