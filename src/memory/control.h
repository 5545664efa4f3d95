// The control segment: who is alive. Only the daemon writes it.
#pragma once

#include <linux/futex.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "base/descriptor.h"
#include "memory/mapping.h"

namespace mvd::core {

// Names one process's connection, and is never reused. The pid in it serves messages only.
using ClientId = std::uint64_t;
inline constexpr ClientId kNobody = 0;
inline constexpr unsigned kPidBits = 22;  // PID_MAX_LIMIT

constexpr ClientId make_client_id(std::uint64_t serial, pid_t pid) {
  return serial << kPidBits | static_cast<std::uint64_t>(pid);
}
constexpr pid_t pid_of(ClientId client) {
  return static_cast<pid_t>(client & ((1U << kPidBits) - 1));
}

struct ControlPage {
  SegmentHeader header{SegmentKind::kControl};
  // A robust futex holding the id of a daemon thread. The kernel clears the id when that thread
  // ends, however it ends, so that clients learn of it from a plain load.
  std::atomic<std::uint32_t> daemon = 0;
  std::atomic<std::uint32_t> workers = 0;
  bool on_demand = false;  // the daemon leaves with its last client
};

// Proof that a client lives: a lock on byte number `client` of the control segment, held by nothing
// but a mapping that fork does not copy. So it lasts exactly as long as the address space that
// could write to a table. Exit and exec end it; closed descriptors and PID namespaces do not
// matter.
class LifeLock {
 public:
  // `control` is a description that nothing else refers to. No thread may fork until this returns.
  LifeLock(Descriptor control, ClientId client);

 private:
  Mapping anchor_;
};

class Control {
 public:
  // `control` is a description that holds no lock.
  explicit Control(Descriptor control);

  [[nodiscard]] bool daemon_lives() const {
    return (page_->daemon.load(std::memory_order_relaxed) & FUTEX_TID_MASK) != 0;
  }
  [[nodiscard]] unsigned workers() const { return page_->workers.load(std::memory_order_relaxed); }
  [[nodiscard]] bool on_demand() const { return page_->on_demand; }

  // Asks the kernel. Unsure counts as alive.
  [[nodiscard]] bool lives(ClientId client) const;

 private:
  using FileIdentity = std::pair<dev_t, ino_t>;
  [[nodiscard]] FileIdentity identity() const;

  Descriptor file_;
  FileIdentity identity_;
  Mapping mapping_;
  const ControlPage* page_;
};

}  // namespace mvd::core
