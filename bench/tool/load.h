#pragma once

#include <optional>

#include "shm/topology.h"

namespace mvd::bench {

// How much of the CPUs that we may use goes to others: other programs, or a virtual machine's host.
class OthersLoad {
 public:
  explicit OthersLoad(core::Cpus cpus) : cpus_(std::move(cpus)) {}

  // Between these two, only our own processes, and the children that we wait for, are ours.
  void start();
  void stop();

  // From 0 to 1. Nothing if the time was too short for the kernel's count, which is in ticks.
  [[nodiscard]] std::optional<double> share() const;

 private:
  struct Seconds {
    double all = 0;
    double others = 0;
  };
  [[nodiscard]] Seconds so_far() const;

  const core::Cpus cpus_;
  Seconds at_start_;
  Seconds total_;
};

}  // namespace mvd::bench
