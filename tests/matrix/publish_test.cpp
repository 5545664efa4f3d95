// Sparse matrices and batches in the daemon.
#include <fstream>

#include "support/matrices.h"

namespace mvd::test {
namespace {

using Published = WithDaemon;
using Batches = WithDaemon;

Sparse sample(double scale = 1) {
  return Plain(2, 3, {scale, 0, 2 * scale, 0, 3 * scale, 0}).sparse(SparseFormat::csr);
}

// The permissions of the mapping that holds `address`, such as "r--s".
std::string permissions_at(const void* address) {
  std::ifstream maps("/proc/self/maps");
  std::uintptr_t first = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; std::getline(maps >> std::hex >> first >> dash >> end, rest);) {
    if (reinterpret_cast<std::uintptr_t>(address) - first < end - first) return rest.substr(1, 4);
  }
  return "";
}

TEST_F(Published, AnyMatrixIsMappedByOtherProcessesWithNoCopy) {
  std::mt19937 random(8);
  for (int round = 0; round < 60; ++round) {
    const Plain plain = Plain::random(random() % 7, random() % 7, 0.4, random);
    const Sparse a = disguised(plain, round % 2 == 0 ? Type::f32 : Type::f64, random);
    a.publish(session, "a", {.replace = true});
    const Sparse mapped = Sparse::open(session, "a");
    ASSERT_EQ(mapped.format(), a.format());
    ASSERT_EQ(Plain::of(mapped), plain);
  }
  sample().publish(session, "x");
  in_processes(2, [](int rank) {
    const Sparse mine = Sparse::open(connect(), "x").row_slice(rank, 1);
    EXPECT_EQ(sum(mine), 3);
    EXPECT_EQ(permissions_at(mine.arrays().values), "r--s");
    Floats state(3);
    EXPECT_TRUE(
        fails([&] { mine.apply_adagrad(row_major(state, 1, 3)); }, MVD_READ_ONLY, {"published"}));
  });
}

TEST_F(Published, ReadersFinishOnTheGenerationThatTheyOpened) {
  sample().publish(session, "x");
  const std::uint64_t one = stat()["memory_used"];
  std::optional<Sparse> old = Sparse::open(session, "x").t();
  EXPECT_TRUE(fails([&] { sample(2).publish(session, "x"); }, MVD_EXISTS, {"'x'", "replace"}));
  EXPECT_FALSE(old->outdated());
  sample(2).publish(session, "x", {.replace = true});
  EXPECT_TRUE(old->outdated());
  EXPECT_EQ(sum(*old), 6);
  EXPECT_EQ(stat()["memory_retired"], one);
  old.reset();
  EXPECT_EQ(stat()["memory_used"], one);
  const Sparse last = Sparse::open(session, "x");
  EXPECT_EQ(sum(last), 12);
  daemon().kill();
  EXPECT_EQ(sum(last), 12);
}

TEST_F(Published, AReaderNeverFindsTheNameMissingOrAMatrixHalfMade) {
  const auto constant = [](double value) {
    return Plain(50, 50, Doubles(2500, value)).sparse(SparseFormat::csr);
  };
  constant(1).publish(session, "x");
  in_processes(3, [&](int process) {
    for (int round = 1; round <= 60; ++round) {
      if (process > 0) constant(round).publish(session, "x", {.replace = true});
      const Sparse x = Sparse::open(session, "x");
      ASSERT_EQ(sum(x), 2500 * sum(x.row_slice(0, 1).column_slice(0, 1)));
    }
  });
}

TEST_F(Published, SharesNamesLifetimesAndCommandsWithTables) {
  session.ensure("t", {.rows = 1, .cols = 1});
  sample().publish(session, "x");
  Batch::create({{}, {}}).publish(session, "b");
  EXPECT_TRUE(fails([&] { Sparse::open(session, "t"); }, MVD_MISMATCH,
                    {"is a table, not a sparse matrix"}));
  EXPECT_TRUE(fails([&] { Batch::open(session, "x"); }, MVD_MISMATCH));
  EXPECT_TRUE(fails([&] { std::ignore = session.open("x"); }, MVD_MISMATCH));
  EXPECT_TRUE(fails([&] { session.ensure("x", {.rows = 2, .cols = 3}); }, MVD_MISMATCH));
  EXPECT_TRUE(fails([&] { Sparse::open(session, "y"); }, MVD_NOT_FOUND, {"no sparse matrix 'y'"}));
  EXPECT_TRUE(fails(
      [&] {
        sample().publish(session, "x", {Lifetime::job, true});
      },
      MVD_EXISTS, {"lifetime"}));
  const Json facts = stat("x");
  EXPECT_EQ((Json{facts["kind"], facts["rows"], facts["cols"], facts["nnz"], facts["sum"]}),
            (Json{"csr", 2, 3, 3, 6}));
  EXPECT_EQ(stat("b")["slots"], 2);
  EXPECT_THAT(run_mvd({"ls"}).out, testing::ContainsRegex("b +batch +-.*x +csr +f32 +2 +3 +-"));
  EXPECT_TRUE(ended(run_mvd({"rm", "x"}), 0));

  in_processes(1, [&](int) {
    const Session other = connect({.job = "other"});
    sample().publish(other, "own", {.lifetime = Lifetime::job});
    EXPECT_EQ(stat("own")["job"], "other");
    EXPECT_TRUE(fails([&] { Sparse::open(session, "own"); }, MVD_NOT_FOUND));
  });
  EXPECT_TRUE(eventually([] { return stat()["objects"] == 2; }));
}

TEST_F(Batches, ALoaderPublishesWhatWorkersPoolAndMultiply) {
  const Table table = session.ensure("t", {.rows = 3, .cols = 1});
  table.set(Floats{2, 4, 10});
  in_processes(1, [](int) {
    const Floats dense = {1, 2, 3, 4, 5, 6};
    const Ints ids = {0, 1, 2, 2};
    Batch::create(
        {{.ids = ids, .sequence_starts = Ints{0, 3, 4}, .subsequence_starts = Rows{0, 1, 3, 4}},
         {.value = sample()},
         {.value = column_major(dense, 2, 3)}})
        .publish(connect(), "b");
  });
  const Batch batch = Batch::open(session, "b");
  ASSERT_EQ(batch.size(), 3);
  Floats two(2);
  Floats three(3);
  pool(table, batch[0].sequences(), two);
  EXPECT_THAT(two, ElementsAre(16, 10));
  pool(table, batch[0].subsequences(Pooling::mean), three);
  EXPECT_THAT(three, ElementsAre(2, 7, 10));
  multiply(*batch[1].value, table, row_major(two, 2, 1));
  EXPECT_THAT(two, ElementsAre(22, 12));
  multiply(*batch[2].value, table, row_major(two, 2, 1));
  EXPECT_THAT(two, ElementsAre(64, 80));
  EXPECT_THAT(batch[0].ids->list<int>(), ElementsAre(0, 1, 2, 2));
  EXPECT_EQ(permissions_at(batch[2].value->values<float>().data()), "r--s");
  EXPECT_FALSE(batch[0].value || batch[1].ids || batch.outdated());
  EXPECT_TRUE(fails([&] { std::ignore = batch[3]; }, MVD_INVALID, {"no slot 3"}));

  const Sparse kept = Batch::open(session, "b").sparse(1);
  session.remove("b");
  EXPECT_TRUE(batch.outdated());
  EXPECT_TRUE(kept.equals(sample()));
}

TEST_F(Batches, ASlotKeepsASparseViewAlive) {
  std::vector<Slot> slots;
  for (const int row : {0, 1}) slots.push_back({.value = sample().row_slice(row, 1)});
  const Matrix second = *Batch::create(slots)[1].value;
  EXPECT_EQ(norm(second), 3);
}

TEST_F(Batches, PartsOfASlotMustAgree) {
  const auto refused = [](const Slot& slot, const std::string& cause) {
    return fails([&] { Batch::create({{}, slot}); }, MVD_INVALID, {"slot 1", cause});
  };
  const Ints ids = {7, 8, 9};
  EXPECT_TRUE(refused({.value = sample(), .ids = ids}, "2 rows, but there are 3 ids"));
  EXPECT_TRUE(refused({.ids = ids, .sequence_starts = Rows{0, 2}}, "end at 2"));
  EXPECT_TRUE(refused({.ids = ids, .sequence_starts = Rows{0, 2, 1, 3}}, "fall"));
  EXPECT_TRUE(refused({.sequence_starts = Ints{}}, "begin with 0"));
  EXPECT_TRUE(refused({.ids = ids, .subsequence_starts = Rows{0, 3}}, "no sequence starts"));
  EXPECT_TRUE(
      refused({.ids = ids, .sequence_starts = Rows{0, 1, 3}, .subsequence_starts = Rows{0, 2, 3}},
              "no subsequence"));
  EXPECT_TRUE(refused({.ids = Rows::range(0, 3)}, "list of integers"));
  EXPECT_TRUE(refused({.value = session.ensure("t", {.rows = 1, .cols = 1})}, "not a table"));
  EXPECT_TRUE(fails([] { Batch::create(std::vector<Slot>(65'537)); }, MVD_LIMIT));
}

}  // namespace
}  // namespace mvd::test
