#include "base/resources.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

namespace fs = std::filesystem;

// The folders of this process's cgroup and its ancestors, any of which may set a limit. In a
// container the path may not exist below the mount, whose root is then the cgroup itself.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(lines, hierarchy, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!listed && !controllers.empty()) continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

// The file's number at `position`. "max" and -1, which mean no limit, give nothing.
std::optional<std::uint64_t> number_in(const fs::path& file, int position = 0) {
  std::ifstream text(file);
  std::int64_t value = -1;
  for (int i = 0; i <= position; ++i) text >> value;
  if (!text || value < 0) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> field_in(const fs::path& file, const std::string& wanted) {
  std::ifstream text(file);
  std::string key;
  for (std::uint64_t value = 0; text >> key >> value;) {
    if (key == wanted) return value;
    text.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  std::array<const char*, 2> reclaimable;
};
constexpr std::array<MemoryFiles, 2> kMemoryFiles = {{
    {"memory.max", "memory.current", {"active_file", "inactive_file"}},
    {"memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
}};

}  // namespace

unsigned affinity_cpus() {
  std::array<cpu_set_t, 8> mask{};  // 8,192 CPUs, the most that Linux supports
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return static_cast<unsigned>(CPU_COUNT_S(sizeof mask, mask.data()));
}

unsigned usable_cpus(unsigned affinity, const fs::path& root) {
  std::uint64_t cpus = affinity;
  const auto apply = [&](std::optional<std::uint64_t> quota, std::optional<std::uint64_t> period) {
    if (quota && period && *period > 0) cpus = std::min(cpus, *quota / *period);
  };
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    apply(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
    apply(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return std::max(1U, static_cast<unsigned>(cpus));
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

unsigned unshared_threads() { return fixed_threads().value_or(usable_cpus(affinity_cpus())); }

Headroom memory_headroom(const fs::path& root) {
  const std::optional<std::uint64_t> kib = field_in(root / "proc/meminfo", "MemAvailable:");
  Headroom least{kib ? *kib * 1024 : std::numeric_limits<std::uint64_t>::max(), "the machine"};
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const std::optional<std::uint64_t> limit = number_in(folder / files.limit);
      if (!limit) continue;
      std::uint64_t used = number_in(folder / files.usage).value_or(0);
      for (const char* cache : files.reclaimable) {
        used -= std::min(used, field_in(folder / "memory.stat", cache).value_or(0));
      }
      const std::uint64_t room = *limit - std::min(*limit, used);
      if (room < least.bytes) least = {room, "the cgroup " + folder.string()};
    }
  }
  return least;
}

std::optional<std::uint64_t> node_headroom(unsigned node, const fs::path& root) {
  std::ifstream text(root / fmt::format("sys/devices/system/node/node{}/meminfo", node));
  if (!text) return std::nullopt;
  std::uint64_t bytes = 0;
  std::string key;
  // "Node 0 MemFree: 123 kB"
  for (std::uint64_t kib = 0; text >> key >> key >> key >> kib;) {
    for (const char* free : {"MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"})
      bytes += key == free ? kib * 1024 : 0;
    text.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return bytes;
}

void check_headroom(std::uint64_t bytes) {
  constexpr std::uint64_t kWorthAsking = 64 << 20;  // asking reads several files
  if (bytes < kWorthAsking) return;
  if (const Headroom room = memory_headroom(); bytes > room.bytes) {
    fail(MVD_NO_MEMORY, "{} of memory are needed, but {} has only {} available", exact_size(bytes),
         room.set_by, exact_size(room.bytes));
  }
}

}  // namespace mvd::core
