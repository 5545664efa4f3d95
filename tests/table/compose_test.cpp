// Tables of each kind stand for each other, and share an exchange.
#include <numeric>
#include <random>

#include "cluster/lifecycle.h"
#include "cluster/sharded_table.h"
#include "store/sharding.h"
#include "support/local_tables.h"
#include "support/relay.h"
#include "support/sandbox.h"
#include "transport/exchange.h"

namespace mvd::test {
namespace {

constexpr std::uint64_t kComposedRows = 500;
constexpr std::uint64_t kComposedCols = 20;

core::Spec composed_spec() {
  mvd_table_spec given{};
  given.rows = kComposedRows;
  given.cols = kComposedCols;
  given.type = MVD_F64;
  given.optimizer = "adagrad";
  return core::checked_spec("t", given);
}

// An Add, a step, and then a pooled lookup of the same ids in two bags.
struct Round {
  explicit Round(unsigned seed) {
    std::mt19937 random(seed);
    std::ranges::generate(ids, [&] { return random() % kComposedRows; });
    std::ranges::generate(values, [&] { return random() % 9; });
  }

  void post_to(const core::Table& table, core::Exchange& exchange) {
    const mvd_rows rows = mvd_unsigned_ids64(ids.data(), ids.size());
    const core::Call call = call_with(core::Verb::kAdd, rows, values);
    const auto count = [this](std::uint64_t /*number*/) { ++finished; };
    table.post(exchange, core::op::Move{call}, count);
    table.post(exchange,
               core::op::Step{call, core::checked_method(table, {}, table.spec().parameters, 0)},
               count);
    mvd_bags bags{};
    bags.ids = rows;
    bags.offsets = mvd_unsigned_ids64(offsets.data(), offsets.size());
    bags.pooling = MVD_POOL_MEAN;
    const core::Call buffer = call_with(core::Verb::kGet, {}, pooled);
    table.post(exchange, core::op::Pool{core::checked_bags(table, bags, buffer), buffer.values},
               count);
  }

  void expect_as_on_one_table(unsigned seed) const {
    Round reference(seed);
    core::Exchange unused({});
    reference.post_to(*new_local_table(composed_spec()), unused);
    EXPECT_EQ(finished, 3);
    EXPECT_THAT(pooled, testing::Pointwise(testing::DoubleNear(1e-12), reference.pooled));
    EXPECT_GT(pooled[0], 0);
  }

  std::vector<std::uint64_t> ids = std::vector<std::uint64_t>(60);
  std::array<std::uint64_t, 3> offsets = {0, 25, 60};
  std::vector<double> values = std::vector<double>(ids.size() * kComposedCols);
  std::vector<double> pooled = std::vector<double>(2 * kComposedCols);
  int finished = 0;
};

core::TablePtr in_shards(const core::Spec& spec, std::uint32_t count, const auto& make_shard) {
  std::vector<core::TablePtr> shards;
  shards.reserve(count);
  for (std::uint32_t shard = 0; shard < count; ++shard)
    shards.push_back(make_shard(core::shard_spec(spec, shard, count, 1)));
  return std::make_shared<core::ShardedTable>("t", spec, core::WaitLimit(), std::move(shards));
}

TEST(ShardedTable, TakesShardsThatAreShardedThemselves) {
  const core::TablePtr table = in_shards(composed_spec(), 3, [](const core::Spec& shard) {
    return in_shards(shard, 2, new_local_table);
  });
  Round round(1);
  core::Exchange exchange({});
  round.post_to(*table, exchange);
  exchange.finish();
  round.expect_as_on_one_table(1);
}

using SeveralTables = Sandbox;

// If any waited for its reply, it would wait until its deadline.
TEST_F(SeveralTables, HaveTheirOperationsUnderWayBeforeAnyReplyHasCome) {
  const ListeningDaemon server(path("far"), false);
  const Relay relay(server.port());
  const core::Cluster cluster(core::resolve_address(relay.address()),
                              {.hello = {"job"}, .limit = {10}, .maps_nothing = true});
  std::vector<core::TablePtr> tables;
  std::vector<Round> rounds;
  for (unsigned number = 0; number < 5; ++number) {
    tables.push_back(core::ensure_table(cluster, std::to_string(number), composed_spec()));
    rounds.emplace_back(number);
  }

  relay->holds_replies = true;
  core::Exchange exchange(cluster.limit());
  for (std::size_t i = 0; i < tables.size(); ++i) rounds[i].post_to(*tables[i], exchange);
  const Table last = connect({.address = server.address()}).open("4");
  EXPECT_TRUE(eventually([&] { return std::ranges::max(all_of<double>(last)) > 0; }));
  EXPECT_EQ(rounds[0].finished, 0);

  relay->holds_replies = false;
  exchange.finish();
  for (unsigned number = 0; number < 5; ++number) rounds[number].expect_as_on_one_table(number);
}

}  // namespace
}  // namespace mvd::test
