// Sparse batches times tables, and the way back into add and step.
#include <cmath>
#include <numeric>

#include "support/matrices.h"

namespace mvd::test {
namespace {

class TableProduct : public WithDaemon {
 protected:
  template <class T>
  Table holding(const Plain& plain, Kind kind, const Optimizer& optimizer = {}) {
    mvd_remove(session.handle(), "t");
    Table table = session.ensure("t", {.kind = kind,
                                       .rows = plain.rows,
                                       .cols = plain.cols,
                                       .type = kTypeOf<T>,
                                       .optimizer = optimizer});
    table.set(Rows::range(0, plain.rows), std::vector<T>(plain.values.begin(), plain.values.end()));
    return table;
  }

  template <class T>
  static Plain contents(const Table& table) {
    std::vector<T> values(table.rows() * table.cols());
    table.get(Rows::range(0, table.rows()), values);
    return {table.rows(), table.cols(), {values.begin(), values.end()}};
  }

  template <class T>
  void expect_both_ways(Kind kind, std::size_t cols) {
    const Plain weights = Plain::random(1 + random() % 20, cols, 1, random);
    const Plain x = Plain::random(random() % 9, weights.rows, 0.3, random);
    const Table table = holding<T>(weights, kind, {"sgd", {{"lr", 0.5}}});
    const Sparse batch = disguised(x, kTypeOf<T>, random);
    const Plain before = Plain::random(x.rows, cols, 1, random);
    const double beta = static_cast<double>(random() % 2) * 2;
    Laid<T> y(before, random);
    random() % 2 == 0 ? multiply(batch, table, y.matrix(), {1 + beta, beta})
                      : multiply(Matrix(table).t(), batch.t(), y.matrix().t(), {1 + beta, beta});
    ASSERT_EQ(y.plain(), product(x, weights, 1 + beta, beta, &before));

    Laid<T> gradient(before, random);
    add_product(table, batch.t(), gradient.matrix(), 3);
    step_product(table, batch.t(), gradient.matrix());
    ASSERT_EQ(contents<T>(table), product(x.t(), before, 2.5, 1, &weights));
  }

  std::mt19937 random{11};
};

TEST_F(TableProduct, AgreesForEveryKindOfTable) {
  for (int round = 0; round < 120; ++round) {
    SCOPED_TRACE(round);
    const Kind kind = std::array{Kind::matrix, Kind::keyed, Kind::array}[round % 3];
    const std::size_t cols = kind == Kind::array ? 1 : round == 0 ? 17'000 : 1 + random() % 70;
    ASSERT_NO_FATAL_FAILURE(round % 2 == 0 ? expect_both_ways<float>(kind, cols)
                                           : expect_both_ways<double>(kind, cols));
  }
}

TEST_F(TableProduct, AgreesOnThreadsAndInPieces) {
  const Plain weights = Plain::random(3, 4096, 1, random);
  const Plain x = Plain::random(1100, 3, 0.2, random);
  const Table table = holding<float>(weights, Kind::matrix);
  Floats y(x.rows * weights.cols);
  multiply(x.sparse(SparseFormat::csr), table, row_major(y, x.rows, weights.cols),
           {.alpha = 2, .threads = 3});
  EXPECT_TRUE(y == product(x, weights, 2).floats());
}

TEST_F(TableProduct, StepsOnlyTheRowsInUseAndEachOnce) {
  const Table table = session.ensure("t", {.rows = 5, .cols = 1, .optimizer = {"adam"}});
  const Table keyed = session.ensure("k", {.kind = Kind::keyed, .rows = 2, .cols = 1});
  const Sparse x = Sparse::create({.rows = 2, .cols = 4}, {0, 2, 3}, {1, 3, 3});
  const Floats gradient = {1, 2};
  step_product(table, x.t(), row_major(gradient, 2, 1));
  Doubles steps(5);
  table.get_state("steps", Rows::all(), steps);
  EXPECT_THAT(steps, ElementsAre(0, 1, 0, 1, 0));
  add_product(keyed, x.t(), row_major(gradient, 2, 1));
  EXPECT_THAT(keyed.keys(), testing::UnorderedElementsAre(1, 3));
}

TEST_F(TableProduct, RefusesWhatDoesNotFit) {
  const Table table = session.ensure("t", {.rows = 3, .cols = 1, .optimizer = {"sgd"}});
  const Sparse x = Sparse::create({.rows = 1, .cols = 4}, {0, 1}, {1});
  const Sparse seen = x.column_slice(0, 3);
  Floats y = {NAN};
  const MutableMatrix one = row_major(y, 1, 1);
  EXPECT_TRUE(fails([&] { multiply(x, table, one); }, MVD_INVALID, {"3 rows", "4 features"}));
  EXPECT_TRUE(fails([&] { add_product(table, x.t(), one); }, MVD_INVALID, {"4 features"}));
  EXPECT_TRUE(fails([&] { add_product(table, seen, one); }, MVD_INVALID, {"must be 3 x 1"}));
  EXPECT_TRUE(fails([&] { step_product(table, seen.t(), one, {.check_finite = true}); },
                    MVD_INVALID, {"row 1"}));
  EXPECT_TRUE(
      fails([&] { add_product(session.open("t", Access::read), seen.t(), one); }, MVD_READ_ONLY));
  EXPECT_THAT(all_of(table), Each(0));
  session.remove("t");
  EXPECT_TRUE(fails([&] { multiply(seen, table, one); }, MVD_STALE));
}

// Every row is constant at all times, so a torn one would show as a result that is not.
TEST_F(TableProduct, TearsNoRowAndLosesNoUpdateUnderRacingWriters) {
  constexpr std::size_t kCols = 128;
  constexpr int kRounds = 3000;
  const Table table = session.ensure("t", {.rows = 3, .cols = kCols});
  const Sparse x = Sparse::create({.rows = 1, .cols = 3}, {0, 2}, {0, 2});
  in_processes(3, [&](int process) {
    Floats row(kCols, 1);
    Floats alternating(kCols);
    for (std::size_t i = 0; i < kCols; ++i) alternating[i] = i < kCols / 2 ? 1 : -1;
    for (int round = 0; round < kRounds; ++round) {
      if (process > 0) {
        add_product(table, x.t(), row_major(row, 1, kCols));
        continue;
      }
      multiply(x, table, row_major(row, 1, kCols));
      ASSERT_EQ(row.front(), row.back());
      Floats scores(3);
      multiply(row_major(alternating, 1, kCols), Matrix(table).t(), row_major(scores, 1, 3));
      ASSERT_THAT(scores, Each(0));
    }
  });
  EXPECT_EQ(sum(table), 2.0 * 2 * kRounds * kCols);
}

}  // namespace
}  // namespace mvd::test
