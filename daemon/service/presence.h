#pragma once

#include <linux/futex.h>

#include <atomic>
#include <future>
#include <thread>

#include "memory/control.h"
#include "service/store.h"

namespace mvd::daemon {

// The daemon's side of the control segment. Clients see the daemon alive for as long as this is.
class Presence {
 public:
  Presence(Store& store, bool on_demand);
  ~Presence();

  [[nodiscard]] const core::Control& control() const { return control_; }

  // The daemon's own id, which it needs to repair.
  [[nodiscard]] core::ClientId id() const { return id_; }

  [[nodiscard]] core::Descriptor open_control() const { return memory_.segment->reopen(false); }
  void publish_workers(unsigned workers) const { page_->workers = workers; }

 private:
  int adopt_futex();

  Store::Allocation memory_;
  core::ControlPage* page_;
  core::Control control_;
  core::ClientId id_;
  core::LifeLock life_;

  // The kernel walks this list when `holder_` ends. It is in private memory; only the word is
  // shared.
  robust_list_head head_{};
  robust_list entry_{};
  std::promise<void> leaving_;
  std::jthread holder_;
};

}  // namespace mvd::daemon
