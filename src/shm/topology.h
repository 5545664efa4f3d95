// The machine as hwloc sees it. libmvd does not link this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct hwloc_topology;

namespace mvd::core {

// The kernel's numbers, ascending.
using Cpus = std::vector<unsigned>;
using Nodes = std::vector<unsigned>;

// As much of the machine as this process's cgroup may use. Any thread may call it.
class Topology {
 public:
  Topology();

  struct Node {
    unsigned id;
    std::uint64_t bytes;
    Cpus cpus;  // none for memory such as CXL or HBM
  };
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] Nodes nodes_with_cpus() const;
  [[nodiscard]] Nodes nodes_with_memory() const;
  [[nodiscard]] std::string cpu_model() const;
  // Of the largest cache; 0 if unknown.
  [[nodiscard]] std::uint64_t cache_bytes() const;
  // False if hwloc was told to imagine a machine. Binding then does nothing.
  [[nodiscard]] bool is_real() const;

  // Where this thread may run.
  [[nodiscard]] Cpus allowed_cpus() const;
  // The cores that have any of `cpus`, each as far as can be from those before it.
  [[nodiscard]] std::vector<Cpus> spread_cores(const Cpus& cpus) const;
  // The CPUs of each of so many workers: a core each, or all that share its node.
  enum class Unit : bool { kCore, kNode };
  [[nodiscard]] std::vector<Cpus> spread(std::size_t workers, Unit unit, const Cpus& cpus) const;

  // Keeps this thread, and those that it starts, on `cpus`.
  void pin(const Cpus& cpus) const;
  // Pages that come to be there lie on one node and no other, or take turns over several.
  void bind(std::span<std::byte> memory, const Nodes& nodes) const;

 private:
  std::shared_ptr<hwloc_topology> machine_;
  std::vector<Node> nodes_;
};

Cpus common_cpus(const Cpus& a, const Cpus& b);

}  // namespace mvd::core
