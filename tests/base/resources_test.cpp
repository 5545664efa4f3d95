#include "base/resources.h"

#include "support/sandbox.h"

namespace mvd::test {
namespace {

// A made-up /proc and /sys/fs/cgroup.
class Resources : public Sandbox {
 protected:
  void put(const std::string& name, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    write_file(name, text);
  }
  [[nodiscard]] unsigned cpus(unsigned affinity) const {
    return core::usable_cpus(affinity, path(""));
  }
};

TEST_F(Resources, AQuotaOfTwoCpusCapsSixtyFour) {
  put("proc/self/cgroup", "0::/jobs/mine\n");
  put("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  EXPECT_EQ(cpus(64), 64);
  put("sys/fs/cgroup/jobs/cpu.max", "200000 100000\n");
  EXPECT_EQ(cpus(64), 2);
  EXPECT_EQ(cpus(1), 1);
  put("sys/fs/cgroup/jobs/mine/cpu.max", "50000 100000\n");
  EXPECT_EQ(cpus(64), 1);
}

TEST_F(Resources, AVersionOneQuotaCountsInAContainer) {
  put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/not/mounted/here\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpus(64), 64);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpus(64), 2);
}

TEST_F(Resources, ANodesHeadroomIsWhatIsFreeOrCanBeDropped) {
  put("sys/devices/system/node/node1/meminfo",
      "Node 1 MemTotal: 900 kB\nNode 1 MemFree: 100 kB\nNode 1 Active(anon): 400 kB\n"
      "Node 1 HugePages_Total: 3\nNode 1 Inactive(file): 20 kB\nNode 1 Shmem: 300 kB\n");
  EXPECT_EQ(core::node_headroom(1, path("")), 120 * 1024);
  EXPECT_EQ(core::node_headroom(0, path("")), std::nullopt);
}

TEST_F(Resources, HeadroomIsTheLeastOfMachineAndCgroup) {
  put("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable: 500 kB\n");
  put("proc/self/cgroup", "0::/job\n");
  put("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(core::memory_headroom(path("")).bytes, 500 * 1024);

  put("sys/fs/cgroup/job/memory.max", "10000\n");
  put("sys/fs/cgroup/job/memory.current", "9000\n");
  put("sys/fs/cgroup/job/memory.stat", "shmem 4000\ninactive_file 2000\nactive_file 500\n");
  const core::Headroom room = core::memory_headroom(path(""));
  EXPECT_EQ(room.bytes, 3500);
  EXPECT_THAT(room.set_by, HasSubstr("cgroup/job"));
}

}  // namespace
}  // namespace mvd::test
