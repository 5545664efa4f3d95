// The control segment: who is alive. Only the daemon writes it, and its successors adopt it.
#pragma once

#include <linux/futex.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "base/descriptor.h"
#include "shm/mapping.h"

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
  static constexpr std::uint64_t kEnded = 0;
  static constexpr std::size_t kCpus = 1024;  // further ones share these counters

  SegmentHeader header{SegmentKind::kControl};
  // A random number that stays for as long as the handles do: through the death of any daemon, and
  // until one gives the memory up.
  std::atomic<std::uint64_t> instance = kEnded;
  // A robust futex holding the id of a daemon thread. The kernel clears the id when that thread
  // ends, however it ends, so that clients learn of it from a plain load.
  std::atomic<std::uint32_t> daemon = 0;
  bool is_of_job = false;                   // the daemon leaves when its job is over
  std::atomic<ClientId> adopter = kNobody;  // the latest daemon that got to hold every segment
  alignas(64) std::atomic<std::uint64_t> clients_made = 0;
  // So that no successor gives a number again, which a client may still have for a draft.
  std::atomic<std::uint64_t> segments_made = 0;
  std::array<std::atomic<std::uint16_t>, kCpus> workers_on_cpu = {};
  // A follower numbers the instants that it shows. One store moves all its tables to the next.
  alignas(64) std::atomic<std::uint64_t> shown = 0;
  std::atomic<bool> follows = false;
  // By the steady clock, a time at which the source was still as shown; 0 if that is unknown.
  std::atomic<std::int64_t> shown_at = 0;

  [[nodiscard]] bool daemon_lives() const {
    return (daemon.load(std::memory_order_relaxed) & FUTEX_TID_MASK) != 0;
  }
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
  // `control` is a description that holds no LifeLock.
  Control(Descriptor control, std::uint64_t instance);

  [[nodiscard]] bool is_current() const {
    return page_->instance.load(std::memory_order_relaxed) ==
           instance_.load(std::memory_order_relaxed);
  }
  // For when another daemon has taken the address, and not this memory.
  void disown() const { instance_ = ~page_->instance; }

  [[nodiscard]] bool daemon_lives() const { return page_->daemon_lives(); }
  [[nodiscard]] unsigned workers_on(unsigned cpu) const {
    return page_->workers_on_cpu[cpu % ControlPage::kCpus].load(std::memory_order_relaxed);
  }

  // Asks the kernel. Unsure counts as alive.
  [[nodiscard]] bool lives(ClientId client) const;

  [[nodiscard]] std::uint64_t shown() const { return page_->shown.load(); }
  [[nodiscard]] bool follows() const { return page_->follows.load(); }
  // Keeps a follower from changing its copy with that salt, until the result has gone in this
  // process and in all that were forked from it. It is a lock, as a LifeLock is.
  [[nodiscard]] Mapping pin(std::uint64_t salt) const;
  // Unsure counts as pinned.
  [[nodiscard]] bool is_pinned(std::uint64_t salt) const;

 private:
  using FileIdentity = std::pair<dev_t, ino_t>;
  [[nodiscard]] FileIdentity identity() const;

  Descriptor file_;
  FileIdentity identity_;
  Mapping mapping_;
  const ControlPage* page_;
  mutable std::atomic<std::uint64_t> instance_;
};

}  // namespace mvd::core
