#include "handles.h"

#include "errors.h"

namespace multiverso::detail {

Handle& new_handle(const std::shared_ptr<Dense>& table) {
  // They are used in turn, so that one from before MV_ShutDown stays invalid for long.
  static std::atomic<std::size_t> made = 0;
  Handle& handle = all_handles[made++ % all_handles.size()];
  if (Dense* none = nullptr; !handle.dense.compare_exchange_strong(none, table.get()))
    refuse("there are {} tables, which is the limit", all_handles.size());
  handle.rows = static_cast<unsigned>(table->shape().rows);
  handle.cols = static_cast<int>(table->shape().cols);
  World::current().keep(std::shared_ptr<Handle>(&handle, [table](Handle* ended) {
    ended->direct = nullptr;
    ended->dense = nullptr;
  }));
  return handle;
}

}  // namespace multiverso::detail
