#include "shm/topology.h"

#include <sched.h>

#include <sstream>

#include "shm/placement.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

using core::Cpus;
using Unit = core::Topology::Unit;
using Topologies = Sandbox;

TEST_F(Topologies, WorkersTakeTurnsOverNodesAndGetWholeCores) {
  imagine_machine();
  const core::Topology machine;
  const Cpus all = machine.allowed_cpus();
  EXPECT_FALSE(machine.is_real());
  EXPECT_THAT(machine.spread(5, Unit::kCore, all),
              ElementsAre(Cpus{0, 1}, Cpus{4, 5}, Cpus{2, 3}, Cpus{6, 7}, Cpus{0, 1}));
  EXPECT_THAT(machine.spread(3, Unit::kNode, all),
              ElementsAre(Cpus{0, 1, 2, 3}, Cpus{4, 5, 6, 7}, Cpus{0, 1, 2, 3}));
}

TEST_F(Topologies, WorkersKeepToTheAllowedCpus) {
  imagine_machine();
  const core::Topology machine;
  const Cpus allowed = {1, 4, 5, 7};
  EXPECT_THAT(machine.spread(3, Unit::kCore, allowed), ElementsAre(Cpus{1}, Cpus{4, 5}, Cpus{7}));
  EXPECT_THAT(machine.spread(3, Unit::kNode, allowed),
              ElementsAre(Cpus{1}, Cpus{4, 5, 7}, Cpus{4, 5, 7}));
  EXPECT_TRUE(fails([&] { static_cast<void>(machine.spread(1, Unit::kCore, {99})); }, MVD_SYSTEM));
}

TEST_F(Topologies, SocketsComeBeforeTheNodesInThem) {
  imagine_machine("package:2 l3:2(size=32MB) [numa(memory=1GB)] core:1 pu:1");
  const core::Topology machine;
  EXPECT_THAT(machine.spread_cores(machine.allowed_cpus()),
              ElementsAre(Cpus{0}, Cpus{2}, Cpus{1}, Cpus{3}));
  EXPECT_NEAR(static_cast<double>(machine.cache_bytes()), 32 << 20, 2 << 20);
}

TEST_F(Topologies, MemoryWithoutCpusIsNobodysHome) {
  imagine_machine("package:2 [numa(memory=1GB)] [numa(memory=4GB)] core:2 pu:1");
  const core::Topology machine;
  EXPECT_THAT(machine.nodes_with_memory(), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(machine.nodes_with_cpus(), ElementsAre(0, 2));
}

TEST(Partitions, CoverEveryRowOnceAndEvenly) {
  core::NodeSet nodes;
  nodes.set(1).set(2).set(700);
  for (const std::uint64_t rows : {1UL, 2UL, 1000UL, 1UL << 44}) {
    std::uint64_t next = 0;
    for (const unsigned node : {1, 2, 700}) {
      const auto [first, count] = core::partition_of(rows, nodes, node);
      EXPECT_EQ(first, next);
      EXPECT_LE(count - rows / 3, 1);
      next += count;
    }
    EXPECT_EQ(next, rows);
    EXPECT_EQ(core::partition_of(rows, nodes, 0).count, 0);
  }
}

class Bind : public Sandbox {
 protected:
  // Each rank's CPUs as the kernel lists them, and its MVD_THREADS.
  static Words ranks_under(const Words& flags, const std::function<void()>& prepare = nullptr) {
    Words command = {"run"};
    command.insert(command.end(), flags.begin(), flags.end());
    command.insert(command.end(),
                   {"--", "sh", "-c",
                    "echo $(grep Cpus_allowed_list /proc/self/status | cut -f2)/$MVD_THREADS"});
    const Outcome outcome = run_mvd(command, prepare);
    EXPECT_TRUE(ended(outcome, 0));
    std::istringstream lines(outcome.out);
    return {std::istream_iterator<std::string>(lines), {}};
  }

  static auto only_on(const Cpus& cpus) {
    return [cpus] {
      cpu_set_t set{};
      for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
      sched_setaffinity(0, sizeof set, &set);
    };
  }
};

TEST_F(Bind, EachRankGetsACoreOfThoseAllowed) {
  const core::Topology machine;
  const std::vector<Cpus> cores = machine.spread_cores(machine.allowed_cpus());
  if (cores.size() < 2) GTEST_SKIP() << "this needs two cores";
  const unsigned a = cores[0][0];
  const unsigned b = cores[1][0];
  const auto alone_on = [](unsigned cpu) { return std::to_string(cpu) + "/1"; };
  EXPECT_THAT(ranks_under({"-n", "3", "--bind", "core"}, only_on({a, b})),
              testing::UnorderedElementsAre(alone_on(a), alone_on(b), alone_on(a)));
  EXPECT_THAT(ranks_under({"-n", "2", "--bind", "numa"}, only_on({b})),
              ElementsAre(alone_on(b), alone_on(b)));
  EXPECT_THAT(ranks_under({"-n", "1"}, only_on({b})), ElementsAre(std::to_string(b) + "/"));
  setenv("MVD_THREADS", "5", 1);
  EXPECT_THAT(ranks_under({"--bind", "core"}, only_on({b})), ElementsAre(std::to_string(b) + "/5"));
  EXPECT_TRUE(ended(run_mvd({"run", "--bind", "socket", "true"}), 2, {"numa", "core"}));
}

}  // namespace
}  // namespace mvd::test
