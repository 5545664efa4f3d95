#pragma once

#include <linux/futex.h>

#include <atomic>
#include <future>
#include <span>
#include <thread>

#include "recovery/remains.h"
#include "recovery/segments.h"
#include "shm/control.h"

namespace mvd::daemon {

// The daemon's side of the control segment. Clients see the daemon alive for as long as this is.
class Presence {
 public:
  // It adopts the control segment of `remains`, unless that is null.
  Presence(Segments& segments, Remains* remains, bool is_of_job);
  ~Presence();

  [[nodiscard]] const core::Control& control() const { return *control_; }
  [[nodiscard]] core::ControlPage& page() const { return *mapping_.at<core::ControlPage>(0); }
  [[nodiscard]] const core::Segment& segment() const { return *segment_; }

  // The daemon's own id, which it needs to repair.
  [[nodiscard]] core::ClientId id() const { return id_; }
  [[nodiscard]] core::ClientId new_client_id(pid_t pid) const {
    return core::make_client_id(++page().clients_made, pid);
  }

  // Makes the handles of all clients so far stale. Only before any request is answered.
  void begin_instance();

  [[nodiscard]] core::Descriptor open_control() const { return segment_->reopen(false); }
  void count_worker(std::span<const unsigned> cpus, int change) const;

 private:
  int adopt_futex();

  const SegmentPtr segment_;
  const core::Descriptor lock_;  // that of a new segment; Remains has an adopted one's
  const core::Mapping mapping_;
  std::optional<core::Control> control_;
  const core::ClientId id_;
  const core::LifeLock life_;

  // The kernel walks this list when `holder_` ends. It is in private memory; only the word is
  // shared.
  robust_list_head head_{};
  robust_list entry_{};
  std::promise<void> leaving_;
  std::jthread holder_;
};

}  // namespace mvd::daemon
