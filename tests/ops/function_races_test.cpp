// Row functions among other writers, and among writers that die.
#include <csignal>
#include <deque>

#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class FunctionRaces : public WithDaemon, public testing::WithParamInterface<Kind> {
 protected:
  const Table table_ = session.ensure("t", {.kind = GetParam(), .rows = 3, .cols = 300});
};
INSTANTIATE_TEST_SUITE_P(, FunctionRaces, testing::Values(Kind::matrix, Kind::keyed),
                         [](const auto& test) {
                           return test.param == Kind::keyed ? "Keyed" : "Matrix";
                         });

// More writers than the table has slots, with rows that each other's updates read.
TEST_P(FunctionRaces, CrosswiseUpdatesNeitherDeadlockNorLoseAnAdd) {
  constexpr int kWriters = 40;
  constexpr int kRounds = 200;
  in_processes(kWriters, [&](int writer) {
    const std::int64_t own = writer % 2;
    for (int round = 0; round < kRounds; ++round) {
      update_rows(table_, "axpy", {own}, {0, Rows{1 - own}});
      round % 2 == 0 ? update_rows(table_, "add", {own}, {1}) : table_.add({own}, Floats(300, 1));
    }
  });
  Floats rows(600);
  table_.get({0, 1}, rows);
  EXPECT_THAT(rows, Each(kWriters / 2 * kRounds));
}

TEST_P(FunctionRaces, NoFunctionSeesATornRow) {
  // Each row always sums to zero.
  Floats seesaw(300);
  seesaw.front() = 1;
  seesaw.back() = -1;
  table_.set({0}, seesaw);
  Child writer([&] {
    for (;;) update_rows(table_, "mul", {0}, {-1});
  });
  int changes = 0;
  Floats ends(2);
  for (int round = 0; round < 20'000 || changes < 20; ++round) {
    ASSERT_EQ(reduce_rows(table_, "sum", Rows::range(0, 2)), 0);
    ASSERT_EQ(reduce_rows(table_, "dot", {0}, {0}), 2);
    update_rows(table_, "copy", {2}, {Rows{0}});
    ASSERT_EQ(reduce_rows(table_, "sum", {2, 0}), 0);
    const float before = ends[0];
    get_columns(table_, {0}, {0, 299}, ends);
    ASSERT_EQ(ends[0], -ends[1]);
    changes += ends[0] != before ? 1 : 0;
  }
}

using WideAndKeyedRaces = WithDaemon;

TEST_F(WideAndKeyedRaces, ColumnsOfOneRecordChangeAndAreReadTogether) {
  const Table wide = session.ensure("wide", {.rows = 1, .cols = 20'000});
  const Rows columns{19'000, 1, 5000, 0};
  Child writer([&] {
    for (;;) update_rows(wide, "add", {0}, {1}, {.columns = columns});
  });
  Floats read(4);
  for (int round = 0; round < 20'000 || read[1] < 1000; ++round) {
    get_columns(wide, {0}, columns, read);
    ASSERT_EQ(read[1], read[3]);
  }
}

TEST_F(WideAndKeyedRaces, AKeyThatIsErasedMeanwhileIsLeftOutOfAllRows) {
  const Table keyed = session.ensure(
      "keyed", {.kind = Kind::keyed, .rows = 200, .cols = 1, .init = Init::constant(5)});
  keyed.set(Rows::range(0, 100), Floats(100, 1));
  Child writer([&] {
    for (;; keyed.erase({999})) keyed.set({999}, Floats{1});
  });
  const auto largest = [](const RowBlock<float>& rows) { return std::ranges::max(rows.values); };
  for (int round = 0; round < 2000; ++round) {
    ASSERT_EQ(reduce_rows(keyed, "max"), 1);
    ASSERT_THAT(reduce_rows(keyed, "dot", Rows::all(), Rows::all()), testing::AnyOf(100, 101));
    ASSERT_EQ(map_reduce<float>(keyed, Rows::all(), 0.0F, largest, std::ranges::max), 1);
  }
}

TEST_P(FunctionRaces, AnUpdateKilledAtAnyStoreHappensWhollyOrNotAtAll) {
  if (!SteppedChild::is_allowed()) GTEST_SKIP() << "ptrace is not allowed here";
  const Table table = session.ensure("small", {.kind = GetParam(), .rows = 2, .cols = 8});
  const auto shard = shard_of("small");
  const std::span segment(shard->mapping().data(),
                          shard->layout().data_offset + shard->layout().body_bytes);
  std::array<int, 2> outcomes{};
  for (int stores = 1;; ++stores) {
    table.set({0}, Floats(8, 1));
    SteppedChild writer([&] { update_rows(table, "abs", {0}); },
                        [&] { update_rows(table, "add", {0}, {1}); });
    if (!writer.run_until_changed({segment}, stores)) break;
    writer.kill();
    const double sum = reduce_rows(table, "sum", {0});
    ASSERT_THAT(sum, testing::AnyOf(8, 16)) << "after store " << stores;
    ++outcomes[sum == 16 ? 1 : 0];
  }
  EXPECT_THAT(outcomes, Each(testing::Gt(1)));
}

}  // namespace
}  // namespace mvd::test
