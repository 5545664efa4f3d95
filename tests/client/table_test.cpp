#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Tables = WithDaemon;

TEST_F(Tables, RowsComeByIdsByRangeOrAll) {
  const Table table = session.ensure("t", {.rows = 4, .cols = 2});
  table.set(Floats{0, 1, 10, 11, 20, 21, 30, 31});
  table.add(std::vector<std::uint32_t>{3, 0, 3}, Floats{1, 1, 2, 2, 4, 4});
  table.set(std::vector<std::uint64_t>{1, 1}, Floats{7, 7, 8, 9});
  table.add(Rows::range(2, 1), Floats{.5, .5});
  EXPECT_THAT(all_of(table), ElementsAre(2, 3, 8, 9, 20.5, 21.5, 35, 36));

  Floats out(6);
  table.get({3, 1, 3}, out);
  EXPECT_THAT(out, ElementsAre(35, 36, 8, 9, 35, 36));
  table.get(Rows::range(1, 3), out);
  EXPECT_THAT(out, ElementsAre(8, 9, 20.5, 21.5, 35, 36));
}

TEST_F(Tables, AnEmptySelectionDoesNothing) {
  const Table table = session.ensure("t", {.rows = 2, .cols = 1});
  Floats none;
  table.add(std::vector<int>(), none);
  table.get(Rows::range(2, 0), none);
  EXPECT_THAT(all_of(table), Each(0));
}

TEST_F(Tables, AnArrayOfOneElementWorks) {
  const Table table = session.ensure("t", {.kind = Kind::array, .rows = 1, .type = Type::i32});
  table.set(std::array{std::numeric_limits<std::int32_t>::max()});
  table.add({0}, std::array{1});
  EXPECT_THAT(all_of<std::int32_t>(table), ElementsAre(std::numeric_limits<std::int32_t>::min()));
}

TEST_F(Tables, ConcurrentWritersSumExactly) {
  constexpr int kWriters = 6;
  constexpr std::size_t kRows = 50;
  for (const std::size_t cols : {1, 5, 64, 300}) {
    const Table table = session.ensure("t" + std::to_string(cols),
                                       {.rows = kRows, .cols = cols, .type = Type::f64});
    const auto replay = [&](int writer, const std::function<void(std::vector<int>&, bool)>& add) {
      std::mt19937 random(writer);
      std::vector<int> ids(kRows);
      for (int call = 0; call < 1000; ++call) {
        const bool whole = call % 8 == 0;
        for (int& id : ids) id = static_cast<int>(random() % kRows * (random() % kRows) / kRows);
        if (whole) std::iota(ids.begin(), ids.end(), 0);
        add(ids, whole);
      }
    };
    in_processes(kWriters / 2, [&](int process) {
      const auto write = [&](int writer) {
        const std::vector<double> values(kRows * cols, writer + 1);
        replay(writer,
               [&](auto& ids, bool whole) { table.add(whole ? Rows::all() : ids, values); });
      };
      const std::jthread second(write, 2 * process + 1);
      write(2 * process);
    });

    std::vector<double> sums(kRows);
    for (int writer = 0; writer < kWriters; ++writer) {
      replay(writer, [&](auto& ids, bool) {
        for (const int id : ids) sums[id] += writer + 1;
      });
    }
    const std::vector<double> found = all_of<double>(table);
    for (std::size_t at = 0; at < found.size(); ++at) ASSERT_EQ(found[at], sums[at / cols]) << cols;
  }
}

TEST_F(Tables, ReadersNeverSeeATornRow) {
  for (const std::size_t cols : {7, 64, 4096}) {
    const std::string name = "t" + std::to_string(cols);
    const Table table = session.ensure(name, {.rows = 2, .cols = cols, .type = Type::i32});
    const Child writer([&] {
      for (const std::vector<int> ones(2 * cols, 1);;) table.add({1, 0}, ones);
    });
    for (const Access access : {Access::write, Access::read}) {
      const Table reader = session.open(name, access);
      std::vector<int> out(2 * cols);
      // Until the rows have changed between two readings often enough.
      for (int changes = 0, last = 0; changes < 200; changes += out[0] != last ? 1 : 0) {
        last = out[0];
        reader.get(changes % 2 == 0 ? Rows::all() : Rows({0, 1}), out);
        ASSERT_EQ(std::count(out.begin(), out.begin() + cols, out.front()), cols);
        ASSERT_EQ(std::count(out.begin() + cols, out.end(), out.back()), cols);
      }
    }
  }
}

TEST_F(Tables, RacingCreatorsGetOneTable) {
  in_processes(8, [&](int) {
    connect()
        .ensure("t", {.rows = 100'000, .cols = 8, .init = Init::constant(5)})
        .add({0}, Floats(8, 1));
  });
  EXPECT_EQ(stat("t")["sum"], 100'000 * 8 * 5 + 8 * 8);
}

TEST_F(Tables, RandomValuesDependOnSeedRowAndColumnAlone) {
  const auto make = [&](const char* name, std::uint64_t rows, std::uint64_t cols, int seed) {
    return all_of(
        session.ensure(name, {.rows = rows, .cols = cols, .init = Init::uniform(-1, 1, seed)}));
  };
  const Floats small = make("small", 3, 2, 9);
  const Floats large = make("large", 5, 4, 9);
  EXPECT_THAT(small, ElementsAre(large[0], large[1], large[4], large[5], large[8], large[9]));
  EXPECT_NE(small, make("other", 3, 2, 10));
}

TEST_F(Tables, RandomValuesHaveTheirDistribution) {
  const auto moment = [](const Floats& values, double centre, int power) {
    double sum = 0;
    for (const float value : values) sum += std::pow(value - centre, power);
    return sum / static_cast<double>(values.size());
  };
  const Floats uniform =
      all_of(session.ensure("u", {.rows = 3000, .cols = 100, .init = Init::uniform(2, 5)}));
  EXPECT_GE(std::ranges::min(uniform), 2);
  EXPECT_LT(std::ranges::max(uniform), 5);
  EXPECT_NEAR(moment(uniform, 0, 1), 3.5, 0.01);
  EXPECT_NEAR(moment(uniform, 3.5, 2), 0.75, 0.01);

  const Floats normal =
      all_of(session.ensure("n", {.rows = 3000, .cols = 100, .init = Init::normal(1, 2)}));
  EXPECT_NEAR(moment(normal, 0, 1), 1, 0.02);
  EXPECT_NEAR(moment(normal, 1, 2), 4, 0.05);
  EXPECT_NEAR(moment(normal, 1, 4), 48, 1.5);

  const std::vector<int> dice = all_of<int>(session.ensure(
      "d", {.rows = 6000, .cols = 1, .type = Type::i32, .init = Init::uniform(-3, 3)}));
  for (int face = -3; face < 3; ++face)
    EXPECT_NEAR(static_cast<double>(std::ranges::count(dice, face)), 1000, 150);
}

TEST_F(Tables, AReadOnlyHandleSeesWritesAndMakesNone) {
  const Table table = session.ensure("t", {.rows = 1, .cols = 2, .locking = Locking::hogwild});
  const Table reader = session.open("t", Access::read);
  table.add(Floats{1, 2});
  EXPECT_TRUE(fails([&] { reader.add(Floats{1, 2}); }, MVD_READ_ONLY, {"'t'"}));
  EXPECT_TRUE(fails([&] { reader.set(Floats{1, 2}); }, MVD_READ_ONLY));
  EXPECT_TRUE(fails([&] { (void)reader.view<float>(); }, MVD_READ_ONLY));
  EXPECT_THAT(all_of(reader), ElementsAre(1, 2));

  const auto view = reader.view<const float>();
  EXPECT_NE(mprotect(const_cast<float*>(view.data()), 1, PROT_READ | PROT_WRITE), 0);
}

TEST_F(Tables, AViewIsTheTablesOwnMemory) {
  const Table locked = session.ensure("locked", {.rows = 2, .cols = 3});
  const auto view = locked.view<const float>();
  in_processes(1, [](int) { connect().open("locked").add({1}, Floats{1, 2, 3}); });
  EXPECT_EQ(view[1][2], 3);
  EXPECT_TRUE(fails([&] { (void)locked.view<float>(); }, MVD_READ_ONLY, {"hogwild"}));
  EXPECT_TRUE(fails([&] { (void)locked.view<const double>(); }, MVD_INVALID, {"type"}));

  const Table hogwild =
      session.ensure("hogwild", {.rows = 2, .cols = 1, .locking = Locking::hogwild});
  hogwild.view<float>()[1][0] = 4;
  EXPECT_THAT(all_of(hogwild), ElementsAre(0, 4));
}

TEST_F(Tables, AViewOutlivesTableSessionAndDaemon) {
  const auto view =
      connect().ensure("t", {.rows = 2, .cols = 3, .init = Init::constant(6)}).view<const float>();
  session.remove("t");
  EXPECT_TRUE(ended(run_mvd({"stop"}), 0));
  EXPECT_EQ(view[1][2], 6);
}

TEST_F(Tables, AHandleNeverFollowsItsNameToAnotherTable) {
  const Table old = session.ensure("t", {.rows = 1, .cols = 1});
  session.remove("t");
  EXPECT_TRUE(fails([&] { (void)session.open("t"); }, MVD_NOT_FOUND, {"'t'"}));
  const Table fresh = session.ensure("t", {.rows = 1, .cols = 1});
  EXPECT_TRUE(fails([&] { old.add(Floats{1}); }, MVD_STALE, {"'t'", "removed"}));
  EXPECT_TRUE(fails([&] { all_of(old); }, MVD_STALE));
  EXPECT_THAT(all_of(fresh), ElementsAre(0));
}

TEST_F(Tables, AJobsTableIsItsOwnAndGoesWithIt) {
  const TableSpec spec = {.rows = 1, .cols = 1, .lifetime = Lifetime::job};
  {
    const Table ones = connect({.job = "one"}).ensure("t", spec);
    const Table twos = connect({.job = "two"}).ensure("t", spec);
    ones.add(Floats{1});
    EXPECT_THAT(all_of(connect({.job = "one"}).open("t")), ElementsAre(1));
    EXPECT_THAT(all_of(twos), ElementsAre(0));
    EXPECT_TRUE(fails([&] { (void)session.open("t"); }, MVD_NOT_FOUND));
  }
  EXPECT_TRUE(eventually([] { return stat()["memory_used"] == 0; }));
}

}  // namespace
}  // namespace mvd::test
