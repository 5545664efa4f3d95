#include <cmath>
#include <random>

#include "support/targets.h"

namespace mvd::test {
namespace {

using Positions = std::vector<std::int64_t>;

// Random bags of small whole numbers, whose sums are exact, and what a plain loop makes of them.
template <class T>
class PoolComparison {
 public:
  PoolComparison(Table table, std::size_t bags) : table_(std::move(table)), offsets_(bags + 1) {
    for (std::size_t bag = 0; bag < bags; ++bag)
      offsets_[bag + 1] = offsets_[bag] + random_() % 3 * (random_() % 40);
    ids_.resize(offsets_.back());
    for (std::int32_t& id : ids_) id = static_cast<std::int32_t>(random_() % rows_);
  }

  void run(Pooling pooling, bool weighted, std::optional<std::int64_t> padding) {
    const std::vector<T> stored = small_numbers(rows_ * cols_);
    const std::vector<T> weights = weighted ? small_numbers(ids_.size()) : std::vector<T>();
    const std::vector<T> gradient = small_numbers((offsets_.size() - 1) * cols_);
    table_.set(Rows::range(0, rows_), stored);
    std::vector<T> pooled(gradient.size(), 99);
    Positions winners(pooling == Pooling::max ? pooled.size() : 0);
    const Bags bags{ids_,    offsets_, pooling, weighted ? Weights(weights) : Weights(),
                    padding, winners};
    pool(table_, bags, pooled);
    pool_step(table_, bags, gradient, {{{"lr", 1}}});
    std::vector<T> stepped(stored.size());
    table_.get(Rows::range(0, rows_), stepped);

    std::vector<double> expected(stored.begin(), stored.end());
    for (std::size_t at = 0; at < pooled.size(); ++at) {
      const auto element = [&](std::int64_t i) { return ids_[i] * cols_ + at % cols_; };
      const Positions members = members_of(at / cols_, padding);
      const auto winner =
          std::ranges::max_element(members, {}, [&](std::int64_t i) { return stored[element(i)]; });
      double total = 0;
      for (const std::int64_t i : members) {
        double factor = weighted ? weights[i] : 1;
        if (pooling == Pooling::mean) factor /= static_cast<double>(members.size());
        if (pooling == Pooling::max && i != *winner) factor = 0;
        total += factor * stored[element(i)];
        expected[element(i)] -= factor * gradient[at];
      }
      ASSERT_NEAR(pooled[at], total, 1e-5) << "element " << at;
      ASSERT_TRUE(winners.empty() || winners[at] == (members.empty() ? -1 : *winner))
          << "element " << at;
    }
    for (std::size_t at = 0; at < stepped.size(); ++at)
      ASSERT_NEAR(stepped[at], expected[at], 1e-3) << "element " << at;
  }

 private:
  std::vector<T> small_numbers(std::size_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(random_() % 19) - 12;
    return values;
  }

  [[nodiscard]] Positions members_of(std::size_t bag, std::optional<std::int64_t> padding) const {
    Positions members;
    for (std::uint64_t i = offsets_[bag]; i < offsets_[bag + 1]; ++i) {
      if (ids_[i] != padding) members.push_back(static_cast<std::int64_t>(i));
    }
    return members;
  }

  const Table table_;
  const std::size_t rows_ = table_.rows();
  const std::size_t cols_ = table_.cols();
  std::mt19937 random_{static_cast<unsigned>(cols_)};
  std::vector<std::uint64_t> offsets_;
  std::vector<std::int32_t> ids_;
};

class Pools : public OnEachTarget {
 protected:
  template <class T>
  void compare(TableSpec spec, std::size_t bags, unsigned threads = 1) {
    SCOPED_TRACE(testing::Message()
                 << spec.rows << " x " << spec.cols << ", kind " << static_cast<int>(spec.kind));
    spec.type = kTypeOf<T>;
    spec.optimizer = {"sgd"};
    PoolComparison<T> comparison(fresh(spec, threads), bags);
    comparison.run(Pooling::sum, false, std::nullopt);
    comparison.run(Pooling::sum, true, 1);
    comparison.run(Pooling::mean, false, 2);
    comparison.run(Pooling::max, false, 0);
  }
};

TEST_P(Pools, AgreeWithAPlainLoopAtAwkwardWidths) {
  for (const std::uint64_t cols : {1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 100, 128, 129}) {
    compare<float>({.rows = 11, .cols = cols}, 6);
    compare<double>({.rows = 11, .cols = cols}, 6);
  }
}

TEST_P(Pools, AgreeOnEveryKindOfTable) {
  compare<float>({.kind = Kind::keyed, .rows = 700, .cols = 5}, 90);
  compare<float>({.kind = Kind::array, .rows = 700}, 40);
  compare<float>({.rows = 30, .cols = 20, .locking = Locking::hogwild}, 9);
}

INSTANTIATE_TEST_SUITE_P(, Pools, OnEachTarget::targets(), OnEachTarget::name);

class Pool : public WithDaemon {
 protected:
  Pool() { table_.set(Floats{2, 4, 10}); }

  Floats pooled(const Bags& bags, std::size_t count = 3) {
    Floats out(count, 99);
    pool(table_, bags, out);
    return out;
  }

  const Table table_ =
      session.ensure("t", {.rows = 3, .cols = 1, .optimizer = {"adagrad", {{"lr", 0.1}}}});
};

TEST_F(Pool, SumsAveragesAndMaximises) {
  EXPECT_THAT(pooled({{0, 1, 2}, {0, 2, 2, 3}}), ElementsAre(6, 0, 10));
  EXPECT_THAT(pooled({{0, 1, 2}, {0, 2, 2, 3}, Pooling::mean}), ElementsAre(3, 0, 10));
  EXPECT_THAT(pooled({{0, 1, 2}, {0, 2, 2, 3}, Pooling::max}), ElementsAre(4, 0, 10));
  EXPECT_THAT(pooled({.ids = {0, -1, -1, 2},
                      .offsets = {0, 2, 3, 4},
                      .pooling = Pooling::mean,
                      .padding = -1}),
              ElementsAre(2, 0, 10));
  EXPECT_THAT(pooled({Positions(), {0, 0, 0, 0}}), Each(0));
  EXPECT_THAT(pooled({Positions(), {0}}, 0), IsEmpty());
  table_.set({1}, Floats{NAN});
  EXPECT_THAT(pooled({{0, 1, 2}, {0, 3}, Pooling::max}, 1), Each(testing::IsNan()));
}

TEST_F(Pool, AgreesOnWideRowsAndSeveralThreads) {
  for (const auto& [cols, bags] : {std::pair{16400U, 3}, {600U, 90}}) {
    const Table table =
        connect({.threads = 3})
            .ensure(std::to_string(cols), {.rows = 9, .cols = cols, .optimizer = {"sgd"}});
    PoolComparison<float>(table, bags).run(Pooling::sum, true, std::nullopt);
  }
}

TEST_F(Pool, StepMergesAnIdAcrossBags) {
  pool_step(table_, {{1, 2, 1}, {0, 2, 3}}, Floats{1, 3});
  Floats sums(3);
  table_.get_state("sum", Rows::all(), sums);
  EXPECT_THAT(sums, ElementsAre(0, 16, 1));
}

TEST_F(Pool, NeverSeesATornRow) {
  for (const std::uint64_t cols : {64, 300}) {
    const Table table = session.ensure(std::to_string(cols), {.rows = 2, .cols = cols});
    const Child writer([&] {
      for (const Floats both(2 * cols, 1), back(2 * cols, -1);; table.add({0, 1}, back))
        table.add({0, 1}, both);
    });
    Floats out(cols);
    int changes = 0;
    EXPECT_TRUE(eventually([&] {
      for (int round = 0; round < 2000 && !HasFailure(); ++round) {
        const float before = out[0];
        pool(table, {{0, 1, 0}, {0, 3}}, out);
        EXPECT_EQ(std::ranges::count(out, out[0]), cols);
        changes += out[0] != before ? 1 : 0;
      }
      return changes > 200 || HasFailure();
    }));
  }
}

TEST_F(Pool, RefusesBadBagsAndChangesNothing) {
  const auto refuses = [&](const Bags& bags, const Words& parts) {
    EXPECT_TRUE(fails([&] { pooled(bags, 2); }, MVD_INVALID, parts));
    return fails([&] { pool_step(table_, bags, Floats{1, 1}); }, MVD_INVALID, parts);
  };
  Positions winners(1);
  EXPECT_TRUE(refuses({{0, 1, 2}, {0, 1, 2}}, {"end at 2", "3 ids"}));
  EXPECT_TRUE(refuses({{0, 1, 2}, {0, 2, 1}}, {"fall from 2 to 1"}));
  EXPECT_TRUE(refuses({{0, 1, 2}, {0, -1, 3}}, {"fall from 0 to -1"}));
  EXPECT_TRUE(refuses({{0, 1, 2}, {0, 4, 3}}, {"offsets reach 4", "overruns the 3 ids"}));
  EXPECT_TRUE(refuses({{0, 1, 2}, {1, 2, 3}}, {"begin with 0"}));
  EXPECT_TRUE(refuses({{0, 1, 2}, {0, 3}}, {"need 1", "has 2"}));
  EXPECT_TRUE(refuses({{0, 1, 3}, {0, 2, 3}}, {"id 3 at position 2"}));
  EXPECT_TRUE(
      refuses({.ids = {-1, 1, -2}, .offsets = {0, 2, 3}, .padding = -1}, {"id -2 at position 2"}));
  EXPECT_TRUE(refuses({Rows::all(), {0, 2, 3}}, {"list of integers"}));
  EXPECT_TRUE(
      refuses({{0, 1, 2}, {0, 2, 3}, Pooling::sum, Floats{1, 1}}, {"3 weights", "2 of f32"}));
  EXPECT_TRUE(refuses({{0, 1}, {0, 1, 2}, Pooling::sum, std::vector{1.0, 1.0}}, {"2 of f64"}));
  EXPECT_TRUE(refuses({{0, 1}, {0, 1, 2}, Pooling::mean, Floats{1, 1}}, {"only a sum"}));
  EXPECT_TRUE(
      refuses({.ids = {0, 1}, .offsets = {0, 1, 2}, .pooling = Pooling::max, .winners = winners},
              {"winners", "1"}));
  EXPECT_TRUE(fails(
      [&] {
        pool_step(table_, {{0}, {0, 1}, Pooling::max}, Floats{1});
      },
      MVD_INVALID, {"winners"}));
  EXPECT_TRUE(fails(
      [&] {
        pool_step(table_, {{0, 2}, {0, 1, 2}}, Floats{1, NAN});
      },
      MVD_INVALID, {"row 2", "bag 1"}));
  EXPECT_TRUE(fails(
      [&] {
        pool_step(table_, {{0, 2}, {0, 2}, Pooling::sum, Floats{1, NAN}}, Floats{1});
      },
      MVD_INVALID, {"weight of row 2"}));
  EXPECT_TRUE(refuses({{0, 1}, {0, 1, 2}, Pooling::sum, Floats()}, {"2 weights", "are 0"}));
  winners = {0, 0};
  EXPECT_TRUE(fails(
      [&] {
        pool_step(table_, {{0, 2}, {0, 1, 2}, Pooling::max, {}, {}, winners}, Floats{1, 1});
      },
      MVD_INVALID, {"winner 0", "bag 1"}));
  EXPECT_TRUE(fails([&] { pool_step(table_, {{-4}, {0, 1}}, Floats{1}); }, MVD_INVALID, {"id -4"}));
  EXPECT_THAT(all_of(table_), ElementsAre(2, 4, 10));

  std::vector<int> out(1);
  const Table integers = session.ensure("i", {.rows = 1, .cols = 1, .type = Type::i32});
  EXPECT_TRUE(fails([&] { pool(integers, {{0}, {0, 1}}, out); }, MVD_INVALID, {"f32 or f64"}));
}

}  // namespace
}  // namespace mvd::test
