// What the parts of a keyed table's index change it with.
#pragma once

#include <array>
#include <atomic>
#include <cstring>

#include "shm/stripes.h"

namespace mvd::core {

template <class T>
T peek(T& shared) {
  return std::atomic_ref(shared).load(std::memory_order_acquire);
}

// What an inner lock covers is in the rest of its cache line.
template <class T>
T* beside_lock(const Stripes& stripes, std::size_t lock) {
  static_assert(sizeof(Stripe) + sizeof(T) <= 64);
  return reinterpret_cast<T*>(&stripes.inner_lock(lock) + 1);
}

class InnerLock {
 public:
  InnerLock(Writer& writer, std::size_t number) : writer_(writer), number_(number) {
    writer.lock_inner(number);
  }
  InnerLock(const InnerLock&) = delete;
  InnerLock& operator=(const InnerLock&) = delete;
  ~InnerLock() { writer_.unlock_inner(number_); }

 private:
  Writer& writer_;
  const std::size_t number_;
};

// Small stores to a table that all happen or none, even if the writer dies. They take the place of
// what its redo buffer had.
class Edit {
 public:
  static constexpr std::size_t kRedoBytes = Slot::kMostExtents * 64;

  Edit(Writer& writer, const Stripes& stripes) : writer_(writer), data_(stripes.data) {}

  template <class T>
  void store(T* place, const T& value) {
    static_assert(sizeof(T) <= redo_bytes(1));
    assert(count_ < extents_.size());
    std::memcpy(writer_.redo() + count_ * redo_bytes(1), &value, sizeof value);
    extents_[count_++] = {static_cast<std::uint64_t>(reinterpret_cast<std::byte*>(place) - data_),
                          sizeof value};
  }
  void apply() {
    writer_.commit({extents_.data(), count_});
    copy_extents(writer_.redo(), data_, {extents_.data(), count_});
    writer_.retire(count_);
  }

 private:
  Writer& writer_;
  std::byte* data_;
  std::array<Extent, Slot::kMostExtents> extents_;
  std::size_t count_ = 0;
};

}  // namespace mvd::core
