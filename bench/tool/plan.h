// What is to be measured.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shm/topology.h"

namespace mvd::bench {

// The flags. An empty list gets a default that suits the machine.
struct Choices {
  std::vector<std::uint64_t> rows;
  std::vector<std::uint64_t> cols = {64};
  std::vector<std::uint64_t> batch = {1024};
  std::vector<std::string> ids = {"uniform", "zipf"};
  std::vector<std::uint64_t> workers;
  std::vector<std::uint64_t> threads = {1};
  std::vector<std::string> placement;
  std::vector<std::string> locking = {"locked"};
  std::vector<std::string> transport = {"shm"};
  std::optional<double> seconds;
};

// The cases of one table run one after another, and share it.
struct Subject {
  bool operator==(const Subject&) const = default;

  std::uint64_t rows;
  std::uint64_t cols;
  std::string placement;
  std::string locking;
};

// All that sets one curve apart from the others.
struct Workload {
  bool operator==(const Workload&) const = default;

  Subject table;
  std::uint64_t batch;
  std::string ids;
  std::uint64_t threads;
  std::string transport;
};

struct Cell {
  unsigned cpu_node;
  unsigned memory_node;
};

struct Case {
  Workload load;
  std::uint64_t workers;
  std::optional<Cell> cell = {};  // else the workers are spread over the machine
  bool is_optional = false;       // nobody asked for its placement, which may not be had
};

struct Plan {
  std::vector<Case> cases;
  double seconds;  // for each
};

// Throws if the choices are past a limit, or name a node that the machine lacks.
Plan make_plan(Choices choices, const core::Topology& topology);

// The CPUs of each worker: a core for each of its threads, while they last.
std::vector<core::Cpus> seats_of(const Case& trial, const core::Topology& topology);

}  // namespace mvd::bench
