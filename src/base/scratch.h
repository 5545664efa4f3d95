#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace mvd::core {

// Working memory that a thread keeps from call to call, so that a steady state allocates nothing.
template <class T>
class Scratch {
 public:
  // The contents are unspecified, and earlier spans end.
  std::span<T> take(std::size_t count) {
    // One huge call should not cost its memory for good.
    if (count > room_ || (room_ * sizeof(T) > kKeptBytes && count < room_ / 16)) {
      room_ = 0;
      items_.reset();
      items_.reset(new T[count + count / 4]);
      room_ = count + count / 4;
    }
    return {items_.get(), count};
  }

 private:
  static constexpr std::size_t kKeptBytes = 16 << 20;

  std::unique_ptr<T[]> items_;  // NOLINT(modernize-avoid-c-arrays): a vector would zero them
  std::size_t room_ = 0;
};

}  // namespace mvd::core
