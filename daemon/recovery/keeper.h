// A small process that holds the daemon's segments beside it. Those that have no name in /dev/shm
// outlive the daemon there, and a job's daemon is started again from there.
#pragma once

#include <sys/types.h>

#include <string>

#include "shm/control.h"
#include "shm/segment.h"
#include "transport/channel.h"

namespace mvd::daemon {

// The daemon's side. The process outlives this, unless it is dismissed.
class Keeper {
 public:
  // What it does once the daemon has gone. It always leaves when a successor holds the segments.
  struct Orders {
    bool operator==(const Orders&) const = default;

    core::ClientId daemon;
    std::string socket;
    bool stays;  // else the segments go with the last client
  };

  Keeper();

  // These throw if the process has died or does not answer.
  void hold(const core::Segment& segment) const;
  void drop(const core::Segment& segment) const;
  void instruct(const Orders& orders) const;

  [[nodiscard]] bool has_ended() const;
  void dismiss() const;

 private:
  void tell(const core::Message& message) const;

  pid_t pid_ = 0;
  core::Channel channel_;
};

// The process's side, on its standard input.
int keep();

}  // namespace mvd::daemon
