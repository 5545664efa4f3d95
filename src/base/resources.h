// How much CPU and memory this process may use, with cgroups of either version counted in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace mvd::core {

// Those that take a `root` read /proc and /sys below it.

// `affinity` CPUs, or fewer if a quota says so; at least one.
unsigned usable_cpus(unsigned affinity, const std::filesystem::path& root = "/");
unsigned affinity_cpus();

// For a command or the daemon, which take no share beside workers: MVD_THREADS, or all usable CPUs.
unsigned unshared_threads();

// The same for all processes of one running kernel, and for no others.
std::string boot_id();

struct Headroom {
  std::uint64_t bytes;
  std::string set_by;  // "the machine", or a cgroup
};

// What can be allocated without swapping or drawing the OOM killer.
Headroom memory_headroom(const std::filesystem::path& root = "/");

// The same on one NUMA node; nothing if the kernel does not say.
std::optional<std::uint64_t> node_headroom(unsigned node, const std::filesystem::path& root = "/");

// Throws if `bytes` more of private memory would draw the OOM killer. Small amounts pass unasked.
void check_headroom(std::uint64_t bytes);

}  // namespace mvd::core
