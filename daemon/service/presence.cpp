#include "service/presence.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace mvd::daemon {

Presence::Presence(Store& store, bool on_demand)
    : memory_(store.allocate_bookkeeping("the control segment", sizeof(core::ControlPage))),
      page_(new (memory_.mapping.data()) core::ControlPage{.on_demand = on_demand}),
      control_(open_control()),
      id_(core::make_client_id(1, getpid())),
      life_(open_control(), id_) {
  // A thread of its own, because a thread has one robust list and glibc would want it back.
  std::packaged_task<int()> adopt([this] { return adopt_futex(); });
  std::future<int> outcome = adopt.get_future();
  holder_ = std::jthread([adopt = std::move(adopt), leaving = leaving_.get_future()]() mutable {
    adopt();
    leaving.wait();
  });
  if (const int error = outcome.get(); error != 0) {
    leaving_.set_value();
    core::fail_system(error, "register a robust futex");
  }
}

Presence::~Presence() { leaving_.set_value(); }

int Presence::adopt_futex() {
  entry_.next = &head_.list;
  head_.list.next = &entry_;
  head_.futex_offset =
      reinterpret_cast<std::intptr_t>(&page_->daemon) - reinterpret_cast<std::intptr_t>(&entry_);
  if (syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) return errno;
  page_->daemon = static_cast<std::uint32_t>(gettid());
  return 0;
}

}  // namespace mvd::daemon
