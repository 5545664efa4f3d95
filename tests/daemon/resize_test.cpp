// Giving a table more rows.
#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Resize = WithDaemon;

TEST_F(Resize, GivesWhatALargerTableWouldHaveHad) {
  int number = 0;
  for (TableSpec spec : {TableSpec{.rows = 700, .cols = 3}, TableSpec{.rows = 2, .cols = 20'000},
                         TableSpec{.kind = Kind::array, .rows = 900},
                         TableSpec{.kind = Kind::keyed, .rows = 700, .cols = 3}}) {
    spec.init = Init::normal(0, 1, 2);
    spec.optimizer = {"adam"};
    const auto step = [](const Table& table, std::uint64_t rows) {
      Floats values(rows * table.cols());
      table.get(Rows::range(0, rows), values);
      table.step(Rows::range(0, rows), values);
      table.get(Rows::range(0, rows), values);
      return values;
    };
    const std::string name = std::to_string(++number);
    const std::uint64_t few = spec.rows;
    const Table small = session.ensure(name, spec);
    spec.rows = 3 * few + 1;
    const Table large = session.ensure(name + "-large", spec);
    step(small, few);
    step(large, few);
    EXPECT_EQ(session.resize(name, spec.rows).rows(), spec.rows);
    EXPECT_TRUE(fails([&] { step(small, few); }, MVD_STALE));
    const Table latest = small.latest();
    EXPECT_TRUE(ended(run_mvd({"resize", name, std::to_string(spec.rows)}), 0));
    EXPECT_TRUE(step(latest, spec.rows) == step(large, spec.rows)) << name;
    EXPECT_NO_THROW(session.ensure(name, spec));
  }
}

TEST_F(Resize, KeepsStringsUsageAndCountsAndCanEndACapacity) {
  const std::string key(200, 'k');
  Table table = session.ensure("t", {.kind = Kind::keyed,
                                     .rows = 9,
                                     .cols = 1,
                                     .evict = Evict(),
                                     .key_type = KeyType::string,
                                     .admit_after = 2});
  table.add({key, key, key, std::string("waits")}, Floats(4, 1));
  table.admit({"gone"});
  table.erase({"gone"});
  table = session.resize("t", 0);
  table.add({"waits"}, Floats{5});
  Floats found(2);
  table.get({key, std::string("waits")}, found);
  EXPECT_THAT(found, ElementsAre(2, 5));
  std::array<mvd_key_usage, 1> usage{};
  table.get_usage({key}, usage);
  EXPECT_EQ(usage[0].count, 2);
  EXPECT_EQ(table.rows(), 0);
  EXPECT_EQ(stat("t")["insertions"], 3);
  EXPECT_TRUE(fails([&] { session.resize("t", 50); }, MVD_INVALID, {"grows"}));
}

TEST_F(Resize, RaisesTheBoundOfATableThatEvicts) {
  for (const std::uint64_t rows : {0, 40, 500}) {
    const std::string name = std::to_string(rows);
    session.ensure(name, {.kind = Kind::keyed, .rows = rows, .cols = 1, .evict = Evict{30}})
        .add({1}, Floats{1});
    const Table table = session.resize(name, 90);
    EXPECT_EQ(table.key_count(), 1);
    table.add(Rows::range(0, 2000), Floats(2000));
    EXPECT_EQ(table.key_count(), 90);
    EXPECT_TRUE(fails([&] { session.resize(name, 89); }, MVD_INVALID, {"max_keys 90"}));
  }
}

TEST_F(Resize, LosesNoWriteThatSucceeded) {
  const Table first = session.ensure("t", {.rows = 1, .cols = 64, .type = Type::i64});
  const Flag done;
  const Shared<std::array<std::atomic<std::int64_t>, 2>> calls;  // that succeeded, and failed
  in_processes(4, [&](int number) {
    for (std::uint64_t rows = 2; number < 2 && rows < 30; ++rows) {
      const std::int64_t before = (*calls)[0];
      EXPECT_TRUE(eventually([&] { return (*calls)[0] > before || done.raised(); }));
      mvd_resize(session.handle(), "t", rows * 100);  // the other may be ahead
    }
    if (number < 2) return done.raise();
    const std::vector<std::int64_t> ones(64, 1);
    for (Table table = first; !done.raised();) {
      const mvd_status status = mvd_add_row(table.handle(), 0, MVD_I64, ones.data(), ones.size());
      ++(*calls)[status == MVD_OK ? 0 : 1];
      if (status != MVD_OK) table = table.latest();
    }
  });
  std::vector<std::int64_t> row(64);
  first.latest().get({0}, row);
  EXPECT_EQ(first.latest().rows(), 2900);
  EXPECT_THAT(row, Each(AllOf(row[0], testing::Ge((*calls)[0].load()),
                              testing::Le((*calls)[0] + (*calls)[1]))));
}

TEST_F(Resize, ARefusalLeavesTheTableInUse) {
  const Table table = session.ensure("t", {.rows = 10, .cols = 4});
  EXPECT_TRUE(fails([&] { session.resize("t", 9); }, MVD_INVALID, {"shrink"}));
  EXPECT_TRUE(fails([&] { session.resize("t", 0); }, MVD_INVALID, {"shrink"}));
  EXPECT_TRUE(fails([&] { session.resize("t", 1ULL << 60); }, MVD_LIMIT));
  EXPECT_TRUE(fails([&] { session.resize("t", 1ULL << 41); }, MVD_NO_MEMORY));
  EXPECT_TRUE(fails([&] { session.resize("other", 9); }, MVD_NOT_FOUND));
  EXPECT_FALSE(table.outdated());
  table.add({0}, Floats(4, 1));
}

using ResizeInMemory = Resize;

TEST_F(ResizeInMemory, ADaemonKilledMeanwhileLeavesTheOldTableOrTheNew) {
  session.ensure("t", {.rows = 40'000, .cols = 64}).set({39'999}, Floats(64, 7));
  const std::size_t files = files_in_shm().size();
  for (std::uint64_t round = 1; round <= 6; ++round) {
    const Table table = session.open("t");
    Program resize({built("mvd"), "resize", "t", std::to_string(40'000 + round)});
    while (!table.outdated() && resize.child().running()) std::this_thread::yield();
    daemon().kill();
    resize.child().kill();
    start_daemon();
    const Table found = table.latest();
    found.add({39'999}, Floats(64, 1));
    Floats row(64);
    found.get({39'999}, row);
    EXPECT_THAT(row, Each(7 + round));
    EXPECT_EQ(files_in_shm().size(), files);
  }
}

}  // namespace
}  // namespace mvd::test
