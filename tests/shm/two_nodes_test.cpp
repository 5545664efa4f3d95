// These need the NUMA nodes 0 and 1 and no other: a two-socket machine, or tests/shm/in_guest.
#include "base/resources.h"
#include "shm/topology.h"
#include "support/nodes.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class TwoNodes : public Sandbox, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr std::uint64_t kRows = 1 << 18;  // of 256 bytes

  void SetUp() override {
    if (machine_.nodes_with_memory() != core::Nodes{0, 1} || !has_memory_policies())
      GTEST_SKIP() << "this needs two NUMA nodes";
    // On one node, so that pages which merely follow the daemon are caught.
    start_daemon({"--backing", GetParam()}, [&] { machine_.pin(machine_.nodes()[0].cpus); });
  }

  static Table make(const std::string& name, Placement placement, std::uint64_t rows = kRows) {
    return connect().ensure(name, {.rows = rows, .cols = 64, .placement = placement});
  }

  static double share_on_node_1(const Table& table, RowRange rows) {
    const View view = table.view<const float>();
    double found = 0;
    double pages = 0;
    for (std::uint64_t row = 0; row < rows.count; row += 16, ++pages)
      found += node_at(view[rows.first + row].data());
    return found / pages;
  }

  static double reported_on_node_1(const std::string& name) {
    const Json facts = stat(name);
    for (const Json& node : facts["nodes"]) {
      if (node["node"] == 1) return node["bytes"].get<double>() / facts["bytes"].get<double>();
    }
    return 0;
  }

  // Only the guest is sure to have huge pages to give.
  static void expect_mostly_huge(const std::string& name) {
    if (getenv("IN_GUEST") == nullptr) return;
    const Json facts = stat(name);
    EXPECT_GT(facts["huge_bytes"].get<double>(), 0.85 * facts["bytes"].get<double>()) << name;
  }

  const core::Topology machine_;
};

INSTANTIATE_TEST_SUITE_P(Backings, TwoNodes, testing::Values("shm", "memfd"));

TEST_P(TwoNodes, AnInterleavedTableHasHalfOfItsPagesOnEach) {
  for (const std::uint64_t rows : {kRows, kRows / 3, kRows / 9, kRows / 25, kRows / 200}) {
    for (const Placement placement : {Placement(), Placement::interleaved()}) {
      const Table table = make("t", placement, rows);
      EXPECT_NEAR(share_on_node_1(table, {0, rows}), 0.5, 0.05) << rows;
      EXPECT_NEAR(reported_on_node_1("t"), 0.5, 0.05) << rows;
      if (rows == kRows) expect_mostly_huge("t");
      connect().remove("t");
    }
  }
}

TEST_P(TwoNodes, ATableOnANodeHasEveryPageThere) {
  for (const unsigned node : {0, 1}) {
    const std::string name = std::to_string(node);
    EXPECT_EQ(share_on_node_1(make(name, Placement::on_node(node)), {0, kRows}), node);
    EXPECT_NEAR(reported_on_node_1(name), node, 1e-4);
    expect_mostly_huge(name);
  }
}

TEST_P(TwoNodes, TheRowsThatAreCalledNearAre) {
  const Table table = make("t", Placement::partitioned());
  expect_mostly_huge("t");
  in_processes(2, [&](int node) {
    machine_.pin(machine_.nodes()[node].cpus);
    const RowRange near = table.near_rows();
    EXPECT_EQ(near.first, node * kRows / 2);
    EXPECT_EQ(near.count, kRows / 2);
    EXPECT_NEAR(share_on_node_1(table, near), node, 2e-4);  // the halves may share a page
  });
}

TEST_P(TwoNodes, OptimizerStateIsSplitWithItsRowsAndARestoreKeepsThat) {
  connect().ensure("t", {.rows = kRows / 4,
                         .cols = 64,
                         .optimizer = {"adam"},
                         .placement = Placement::partitioned()});
  checkpoint(connect(), path("saved"));
  restore(connect(), path("saved"));
  const Table table = connect().open("t");
  EXPECT_NEAR(share_on_node_1(table, {0, kRows / 8}), 0, 1e-3);
  EXPECT_NEAR(share_on_node_1(table, {kRows / 8, kRows / 8}), 1, 1e-3);
  EXPECT_NEAR(reported_on_node_1("t"), 0.5, 0.02);
}

TEST_P(TwoNodes, ATableTooLargeForItsNodeIsRefused) {
  const std::uint64_t rows = (machine_.nodes()[1].bytes + (1 << 20)) / 256;
  if (rows * 300 > core::memory_headroom().bytes || GetParam() != std::string("memfd"))
    GTEST_SKIP() << "another limit comes first";
  EXPECT_TRUE(fails([&] { make("t", Placement::on_node(1), rows); }, MVD_NO_MEMORY, {"node 1"}));
}

TEST_P(TwoNodes, BoundRanksTakeTurnsOverTheNodes) {
  const std::string is_on_own_node =
      "[ $(cat /sys/devices/system/node/node$MVD_RANK/cpulist) = "
      "$(grep Cpus_allowed_list /proc/self/status | cut -f2) ]";
  EXPECT_TRUE(
      ended(run_mvd({"run", "-n", "2", "--bind", "numa", "--", "sh", "-c", is_on_own_node}), 0));
}

TEST_P(TwoNodes, BenchFillsTheMatrix) {
  const Outcome outcome = run_mvd({"bench", "--json", "--rows", "20000", "--seconds", "0.05",
                                   "--ids", "uniform", "--workers", "2"});
  ASSERT_TRUE(ended(outcome, 0));
  const Json results = Json::parse(outcome.out);
  ASSERT_EQ(results["matrix"].size(), 4);
  for (int cell = 0; cell < 4; ++cell) {
    EXPECT_EQ(results["matrix"][cell]["cpu_node"], cell / 2);
    EXPECT_EQ(results["matrix"][cell]["placement"], "node:" + std::to_string(cell % 2));
  }
  EXPECT_THAT(results["notes"], IsEmpty());
  EXPECT_EQ(results["updates"]["locked"]["lost"], 0);
}

TEST_P(TwoNodes, BenchGoesOnWithoutMemoryPoliciesAndSaysSo) {
  const Outcome outcome = run_mvd(
      {"bench", "--rows", "1000", "--seconds", "0.01", "--workers", "1"}, refuse_memory_policies);
  EXPECT_TRUE(ended(outcome, 0));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("Left out node:1"), HasSubstr("Scaling by workers")));
  EXPECT_EQ(run_mvd({"doctor"}, refuse_memory_policies).status, 1);
}

}  // namespace
}  // namespace mvd::test
