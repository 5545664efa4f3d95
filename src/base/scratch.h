#pragma once

#include <cstddef>
#include <span>

namespace mvd::core {

// It has no destructor, because a program may make calls from its own destructors, which can run
// later. The memory is freed when the thread ends.
class ScratchBytes {
 public:
  void* take(std::size_t bytes) {
    // One huge call should not cost its memory for good.
    if (bytes > room_ || (room_ > kKeptBytes && bytes < room_ / 16)) resize(bytes);
    return data_;
  }

 private:
  static constexpr std::size_t kKeptBytes = 16 << 20;
  struct Sweeper;

  void resize(std::size_t bytes);
  void release();

  void* data_ = nullptr;
  std::size_t room_ = 0;
  ScratchBytes* next_ = nullptr;
  bool listed_ = false;
};

// Working memory that a thread keeps from call to call, so that a steady state allocates nothing.
// Declare it thread_local.
template <class T>
class Scratch {
 public:
  // It starts a cache line. The contents are unspecified, and earlier spans end.
  std::span<T> take(std::size_t count) {
    return {static_cast<T*>(bytes_.take(count * sizeof(T))), count};
  }

 private:
  ScratchBytes bytes_;
};

}  // namespace mvd::core
