#include "base/scratch.h"

#include <new>
#include <utility>

namespace mvd::core {
namespace {

constexpr std::align_val_t kScratchAlignment{64};
thread_local ScratchBytes* first_scratch = nullptr;

}  // namespace

struct ScratchBytes::Sweeper {
  ~Sweeper() {
    for (ScratchBytes* scratch = first_scratch; scratch != nullptr; scratch = scratch->next_)
      scratch->release();
  }
};

void ScratchBytes::release() {
  operator delete(std::exchange(data_, nullptr), kScratchAlignment);
  room_ = 0;
}

void ScratchBytes::resize(std::size_t bytes) {
  if (first_scratch == nullptr) {
    thread_local const Sweeper kSweeper;
  }
  if (!std::exchange(listed_, true)) next_ = std::exchange(first_scratch, this);
  release();
  data_ = operator new(bytes + bytes / 4, kScratchAlignment);
  room_ = bytes + bytes / 4;
}

}  // namespace mvd::core
