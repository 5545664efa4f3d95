// The table handles of Multiverso's C interface, which has no call to free one.
#pragma once

#include <mvd/mvd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "dense.h"

namespace multiverso::detail {

struct alignas(32) Handle {
  std::atomic<Dense*> dense;
  std::atomic<mvd_table*> direct;  // from the first call on, if Dense::direct() has one
  unsigned rows;
  int cols;
};

// In one array, so that a subtraction tells a handle from a stray pointer. As many as a daemon has
// objects.
inline std::array<Handle, 16384> all_handles;

// It lasts until MV_ShutDown.
Handle& new_handle(const std::shared_ptr<Dense>& table);

// Null unless it is one, be it from before MV_ShutDown.
inline Handle* as_handle(void* pointer) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(pointer) -
                                reinterpret_cast<std::uintptr_t>(all_handles.data());
  return offset < sizeof all_handles && offset % sizeof(Handle) == 0 ? static_cast<Handle*>(pointer)
                                                                     : nullptr;
}

}  // namespace multiverso::detail
