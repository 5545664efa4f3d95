#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

// Features over three tables, of which the first is used twice and the last is keyed.
class FeatureModel {
 public:
  static constexpr std::size_t kRows = 50;
  static constexpr std::size_t kWidth = 3 + 16 + 3 + 5;

  explicit FeatureModel(const Session& session, const std::string& prefix = "") {
    const Optimizer adagrad = {"adagrad", {{"lr", 0.5}}};
    const Init init = Init::uniform(-1, 1, 7);
    const auto make = [&](const std::string& name, Kind kind, std::uint64_t rows,
                          std::uint64_t cols) {
      return session.ensure(
          prefix + name,
          {.kind = kind, .rows = rows, .cols = cols, .init = init, .optimizer = adagrad});
    };
    tables = {make("a", Kind::matrix, kRows, 3), make("b", Kind::matrix, kRows, 16),
              session.open(prefix + "a"), make("k", Kind::keyed, 20 * kRows, 5)};
  }

  // One list of ids for all features, and a gradient for their result.
  struct Input {
    Input(std::size_t count, unsigned seed) : bags(count), gradient(count * kWidth) {
      std::mt19937 random(seed);
      for (std::size_t bag = 0; bag < 4 * bags; ++bag) {
        for (auto left = random() % 5; left > 0; --left) {
          ids.push_back(static_cast<std::int64_t>(random() % kRows));
          weights.push_back(static_cast<float>(random() % 4));
        }
        offsets.push_back(static_cast<std::int32_t>(ids.size()));
      }
      for (float& value : gradient) value = std::uniform_real_distribution<float>(0.5, 1)(random);
    }

    std::size_t bags;
    std::vector<std::int64_t> ids;
    std::vector<std::int32_t> offsets = {0};
    Floats weights;
    Floats gradient;
  };

  [[nodiscard]] std::vector<Feature> features(const Input& input) const {
    std::vector<Feature> all;
    for (std::size_t at = 0; at < tables.size(); ++at) {
      const std::span offsets = std::span(input.offsets).subspan(at * input.bags, input.bags + 1);
      all.push_back({tables[at],
                     {.ids = input.ids,
                      .offsets = offsets,
                      .pooling = at == kMean ? Pooling::mean : Pooling::sum,
                      .weights = at == kWeighted ? Weights(input.weights) : Weights(),
                      .padding = at == kPadded ? std::optional(kPadding) : std::nullopt}});
    }
    return all;
  }

  // Calls use(table, element of it, element of the matrix, factor) for each term of the result.
  void for_each_term(const Input& input, const auto& use) const {
    for (std::size_t at = 0, column = 0; at < tables.size(); column += tables[at++].cols()) {
      for (std::size_t bag = 0; bag < input.bags; ++bag) {
        const std::int32_t first = input.offsets[at * input.bags + bag];
        const std::int32_t end = input.offsets[at * input.bags + bag + 1];
        for (std::int32_t i = first; i < end; ++i) {
          if (at == kPadded && input.ids[i] == kPadding) continue;
          const double factor = at == kMean       ? 1.0 / (end - first)
                                : at == kWeighted ? input.weights[i]
                                                  : 1;
          for (std::size_t c = 0; c < tables[at].cols(); ++c)
            use(at == 2 ? 0 : at, input.ids[i] * tables[at].cols() + c, bag * kWidth + column + c,
                factor);
        }
      }
    }
  }

  [[nodiscard]] std::vector<Floats> values(const char* state = nullptr) const {
    std::vector<Floats> all;
    for (const Table& table : tables) {
      Floats& some = all.emplace_back(kRows * table.cols());
      state != nullptr ? table.get_state(state, Rows::range(0, kRows), some)
                       : table.get(Rows::range(0, kRows), some);
    }
    return all;
  }

  // AdaGrad's sum shows whether a row took one step for the mean of all its gradients.
  void expect_one_step(const std::vector<Input>& inputs) const {
    std::map<std::pair<std::size_t, std::size_t>, double> gradients;
    for (const Input& input : inputs) {
      for_each_term(input,
                    [&](std::size_t table, std::size_t element, std::size_t at, double factor) {
                      gradients[{table, element}] +=
                          factor * input.gradient[at] / static_cast<double>(inputs.size());
                    });
    }
    const std::vector<Floats> sums = values("sum");
    for (const std::size_t table : {0, 1, 3}) {
      for (std::size_t at = 0; at < sums[table].size(); ++at) {
        const double square = std::pow(gradients[{table, at}], 2);
        ASSERT_NEAR(sums[table][at], square, 1e-4 * square) << table << ", " << at;
      }
    }
  }

  std::vector<Table> tables;

 private:
  static constexpr std::size_t kMean = 0;
  static constexpr std::size_t kPadded = 1;
  static constexpr std::size_t kWeighted = 2;
  static constexpr std::int64_t kPadding = 4;
};

using Features = WithDaemon;

TEST_F(Features, AgreeWithAPlainLoop) {
  for (const auto& [bags, threads] : {std::pair{0U, 1U}, {1, 1}, {40, 1}, {1500, 3}}) {
    const FeatureModel model(connect({.threads = threads}), std::to_string(bags));
    const FeatureModel::Input input(bags, 1);
    const std::vector<Floats> before = model.values();
    Floats pooled(input.gradient.size(), 99);
    pool(model.features(input), pooled);
    std::vector<double> expected(pooled.size());
    model.for_each_term(input,
                        [&](std::size_t table, std::size_t element, std::size_t at, double factor) {
                          expected[at] += factor * before[table][element];
                        });
    for (std::size_t at = 0; at < pooled.size(); ++at) ASSERT_NEAR(pooled[at], expected[at], 1e-5);
    pool_step(model.features(input), input.gradient);
    model.expect_one_step({input});
  }
}

// Weights of one make a step gather each row's gradient, where else all are summed first.
TEST_F(Features, PlainSumsHaveTheBitsOfWeightedOnes) {
  constexpr std::size_t kBags = 200;
  const Session alone = connect({.threads = 1});
  std::mt19937 random(3);
  for (const auto& [rows, cols] : {std::pair{3U, 16U}, {5000, 7}, {40'000, 64}, {900, 130}}) {
    std::vector<std::int64_t> ids;
    std::vector<std::int32_t> offsets = {0};
    while (offsets.size() <= kBags) {
      for (auto left = random() % 6; left > 0; --left)
        ids.push_back(static_cast<std::int64_t>(rows - 1 - random() % (1 + random() % rows)));
      offsets.push_back(static_cast<std::int32_t>(ids.size()));
    }
    Floats gradient(kBags * cols);
    for (float& value : gradient) value = std::normal_distribution<float>()(random);
    const Floats ones(ids.size(), 1);
    std::vector<Floats> results;
    for (const Weights& weights : {Weights(), Weights(ones)}) {
      const Table table = alone.ensure(std::to_string(rows + results.size()),
                                       {.rows = rows, .cols = cols, .optimizer = {"sgd"}});
      pool_step(table, {.ids = ids, .offsets = offsets, .weights = weights}, gradient);
      table.get(Rows::range(0, rows), results.emplace_back(std::size_t{rows} * cols));
    }
    EXPECT_NE(results[0], Floats(results[0].size()));
    EXPECT_EQ(results[0], results[1]) << rows << " x " << cols;
  }
}

TEST_F(Features, AMaximumSharesItsTableAndAMatrix) {
  const Table table =
      session.ensure("w", {.rows = 3, .cols = 2, .optimizer = {"sgd", {{"lr", 1}}}});
  table.set(Floats{1, 6, 5, 2, 3, 4});
  const std::array ids = {2, 0, 1, 1};
  const std::array offsets = {0, 1, 3, 4};
  std::array<std::int64_t, 4> winners{};
  const std::vector<Feature> features = {{table, {ids, std::span(offsets).first(3)}},
                                         {table,
                                          {.ids = ids,
                                           .offsets = std::span(offsets).last(3),
                                           .pooling = Pooling::max,
                                           .winners = winners}}};
  Floats pooled(8);
  pool(features, pooled);
  EXPECT_THAT(pooled, ElementsAre(3, 4, 5, 6, 6, 8, 5, 2));
  pool_step(features, Floats{0, 0, 1, 2, 0, 0, 10, 20});
  EXPECT_THAT(all_of(table), ElementsAre(1, 4, -6, -18, 3, 4));
}

TEST_F(Features, ARefusedStepChangesNoTable) {
  const FeatureModel model(session);
  const std::vector<Floats> before = model.values();
  const FeatureModel::Input good(40, 2);
  const auto refused = [&](const FeatureModel::Input& input, const auto& spoil, mvd_status status,
                           const Words& parts) {
    std::vector<Feature> features = model.features(input);
    spoil(features.back());
    EXPECT_TRUE(fails([&] { pool_step(features, input.gradient); }, status, parts));
    EXPECT_EQ(model.values(), before);
  };
  FeatureModel::Input input = good;
  for (std::size_t bag = 1; bag <= input.bags; ++bag) input.gradient[bag * model.kWidth - 1] = NAN;
  refused(input, [](Feature&) {}, MVD_INVALID, {"'k'", "not finite"});
  input = good;
  input.offsets.back() += 1;
  refused(input, [](Feature&) {}, MVD_INVALID, {"'k'", "offsets"});
  const Table small =
      session.ensure("small", {.kind = Kind::keyed, .rows = 3, .cols = 5, .optimizer = {"sgd"}});
  refused(good, [&](Feature& last) { last.table = small; }, MVD_FULL, {"'small'"});
  EXPECT_EQ(small.key_count(), 0);
  refused(good, [&](Feature& last) { last.table = session.open("k", Access::read); }, MVD_READ_ONLY,
          {"'k'"});
  refused(good, [&](Feature& last) { last.table = model.tables[0]; }, MVD_INVALID, {"40 bags"});

  std::vector<Feature> features = model.features(good);
  features[2].options.parameters = {{"lr", 0.1}};
  EXPECT_TRUE(
      fails([&] { pool_step(features, good.gradient); }, MVD_INVALID, {"different options"}));
}

TEST_F(Features, AStaleHandleDoesNotStepItsSuccessor) {
  FeatureModel model(session);
  const TableSpec spec = model.tables[0].spec();
  session.remove("a");
  model.tables[0] = session.ensure("a", spec);
  const Floats before = all_of<float>(model.tables[0]);
  const FeatureModel::Input input(40, 2);
  EXPECT_TRUE(fails([&] { pool_step(model.features(input), input.gradient); }, MVD_STALE, {"'a'"}));
  EXPECT_EQ(all_of<float>(model.tables[0]), before);
}

TEST_F(Features, ARemovedTableLeavesTheOthersAsTheyWere) {
  const TableSpec spec = {.rows = 4096, .cols = 1, .optimizer = {"sgd"}};
  std::vector<int> ids(spec.rows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::array<int, 2> offsets = {0, 4096};
  const Bags bags{ids, offsets};
  const Table first = session.ensure("first", spec);
  const Table last = session.ensure("last", spec);
  for (const Session& owner : {session, connect()}) {
    const Table removed = owner.ensure("removed", spec);
    session.remove("removed");
    const std::vector<Feature> features = {{first, bags}, {removed, bags}, {last, bags}};
    EXPECT_TRUE(fails([&] { pool_step(features, Floats(3, 1)); }, MVD_STALE, {"'removed'"}));
    EXPECT_THAT(all_of(first), Each(0));
    EXPECT_THAT(all_of(last), Each(0));
  }
  pool_step(std::vector<Feature>{{first, bags}, {last, bags}}, Floats(2, 1));
  EXPECT_THAT(all_of(first), Each(testing::Lt(0)));
  EXPECT_EQ(all_of(last), all_of(first));
}

TEST_F(Features, ABufferMustHoldEveryRow) {
  const Table table = session.ensure("w", {.rows = 3, .cols = 2});
  const std::array list = {0, 1, 2};
  const mvd_bags bags = detail::to_c(Bags{list, list});
  Floats out(7);
  const auto status = [&](std::size_t count, std::size_t stride) {
    const mvd_feature feature = {sizeof feature, MVD_F32, table.handle(), &bags,
                                 out.data(),     count,   stride,         nullptr};
    return mvd_pool_features(&feature, 1);
  };
  EXPECT_EQ(status(7, 5), MVD_OK);
  EXPECT_EQ(status(4, 0), MVD_OK);
  EXPECT_EQ(status(6, 5), MVD_INVALID);
  EXPECT_EQ(status(7, 1), MVD_INVALID);
  EXPECT_EQ(status(7, SIZE_MAX), MVD_INVALID);
  EXPECT_EQ(mvd_pool_features(nullptr, 0), MVD_OK);
  EXPECT_EQ(mvd_step_features(nullptr, 1), MVD_INVALID);
  EXPECT_EQ(mvd_step_features(nullptr, SIZE_MAX), MVD_LIMIT);
}

TEST_F(Features, AGroupStepsOnceForTheMeanWithTheSameBitsInEveryRun) {
  const std::vector<FeatureModel::Input> inputs = {{60, 1}, {0, 2}, {45, 3}};
  in_processes(3, [&](int rank) {
    const Session own = connect({.job = "job"});
    const Group group = own.join({rank, 3});
    for (const char* run : {"first.", "second."}) {
      const FeatureModel model(own, run);
      for (int step = 0; step < 5; ++step) {
        pool_step(group, model.features(inputs[rank]), inputs[rank].gradient);
        if (step == 0) model.expect_one_step(inputs);
      }
    }
  });
  EXPECT_EQ(FeatureModel(session, "first.").values(), FeatureModel(session, "second.").values());
}

TEST_F(Features, IfOneRankIsRefusedAllAreAndCanGoOn) {
  in_processes(2, [&](int rank) {
    const Session own = connect({.job = "job"});
    const Group group = own.join({rank, 2});
    const FeatureModel model(own);
    const FeatureModel::Input good(30, rank);
    const auto step = [&](const auto& spoil) {
      return [&, spoil] {
        FeatureModel::Input input = good;
        std::vector<Feature> features = model.features(input);
        if (rank == 1) spoil(input, features);
        pool_step(group, features, input.gradient);
      };
    };
    EXPECT_TRUE(fails(step([](auto& input, auto&) { input.ids[0] = 999; }), MVD_INVALID,
                      {"rank 1", "999"}));
    EXPECT_TRUE(fails(step([](auto& input, auto&) { input.gradient.pop_back(); }), MVD_INVALID));
    EXPECT_TRUE(
        fails(step([](auto& input, auto&) { std::fill_n(input.gradient.begin(), 99, INFINITY); }),
              MVD_INVALID, {"not finite"}));
    EXPECT_TRUE(fails(step([](auto&, auto& all) {
                        all[1].options.parameters = {{"lr", 1}};
                      }),
                      MVD_MISMATCH, {"options"}));

    // Rank 0's keys would fit alone.
    const Table small =
        own.ensure("small", {.kind = Kind::keyed, .rows = 3, .cols = 1, .optimizer = {"sgd"}});
    std::vector<int> keys(rank == 0 ? 2 : 200);
    std::iota(keys.begin(), keys.end(), 2 * rank);
    const std::array offsets = {0, static_cast<int>(keys.size())};
    const std::vector<Feature> one = {{small, {keys, offsets}}};
    EXPECT_TRUE(fails([&] { pool_step(group, one, Floats{1}); }, MVD_FULL));
    EXPECT_EQ(small.key_count(), 0);

    step([](auto&, auto&) {})();
    model.expect_one_step({good, {30, 1U - rank}});
  });
}

}  // namespace
}  // namespace mvd::test
