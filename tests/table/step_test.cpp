#include <cmath>
#include <numeric>
#include <random>

#include "support/targets.h"
#include "support/textbook.h"

namespace mvd::test {
namespace {

using testing::FloatEq;

const std::vector<Optimizer> kEveryOptimizer = {
    {"sgd", {{"lr", 0.1}}},
    {"momentum", {{"lr", 0.1}, {"momentum", 0.8}, {"dampening", 0.3}}},
    {"momentum", {{"lr", 0.1}, {"momentum", 0.8}, {"nesterov", 1}}},
    {"adagrad", {{"lr", 0.1}, {"eps", 0.02}, {"initial_sum", 0.01}}},
    {"rowwise_adagrad", {{"lr", 0.1}, {"eps", 0.02}, {"initial_sum", 0.01}}},
    {"adam", {{"lr", 0.1}, {"beta1", 0.8}, {"beta2", 0.9}, {"eps", 0.02}}},
    {"ftrl", {{"lr", 0.3}, {"beta", 0.5}, {"l2", 0.2}}},
    {"dcasgd", {{"lr", 0.1}, {"lambda", 0.2}}},
    {"dcasgda", {{"lr", 0.1}, {"lambda", 0.2}, {"momentum", 0.7}, {"eps", 0.01}}},
};

// Takes random steps on a table and on textbook rows, and compares the weights and all the state.
template <class T>
class StepComparison {
 public:
  StepComparison(const Table& table, Optimizer optimizer)
      : table_(table), optimizer_(std::move(optimizer)) {
    std::vector<T> values(rows_ * cols_);
    table.get(Rows::range(0, rows_), values);
    for (auto at = values.begin(); at != values.end(); at += cols_)
      model_.push_back({{at, at + cols_}});
  }

  testing::AssertionResult run(std::size_t ids) {
    const Parameters regularised = {{"grad_scale", -1.5},
                                    {"weight_decay", 0.1},
                                    {"decoupled_decay", 0.2},
                                    {"l1", 0.3},
                                    {"lr", 0.05}};
    Parameters clipped = {{"clip_value", 0.6}};
    if (table_.spec().kind != Kind::array) clipped.push_back({"clip_norm", 0.5 * std::sqrt(cols_)});
    for (const StepOptions& options :
         std::vector<StepOptions>{{}, {.merge = false}, {regularised}, {clipped}}) {
      std::vector<std::int32_t> some(ids);
      for (std::int32_t& id : some) id = static_cast<std::int32_t>(random_() % rows_);
      step(some, some, options);
      const std::uint64_t first = random_() % rows_;
      some.resize(rows_ - first);
      std::iota(some.begin(), some.end(), first);
      step(Rows::range(first, some.size()), some, options);
    }
    return agrees();
  }

 private:
  void step(const Rows& rows, const std::vector<std::int32_t>& ids, const StepOptions& options) {
    std::vector<T> gradients(ids.size() * cols_);
    for (T& value : gradients)
      value = static_cast<T>(static_cast<int>(random_() % 2001) - 1000) / 1000;
    table_.step(rows, gradients, options);

    Parameters parameters = optimizer_.parameters;
    parameters.insert(parameters.end(), options.parameters.begin(), options.parameters.end());
    std::map<std::int32_t, Doubles> merged;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      Doubles& sum = merged.try_emplace(ids[i], cols_).first->second;
      for (std::size_t c = 0; c < cols_; ++c) sum[c] += gradients[i * cols_ + c];
      if (!options.merge)
        model_[ids[i]].step(optimizer_.name, parameters, merged.extract(ids[i]).mapped());
    }
    for (const auto& [id, sum] : merged) model_[id].step(optimizer_.name, parameters, sum);
  }

  template <class U>
  testing::AssertionResult near(const std::vector<U>& found, const Doubles& expected,
                                std::size_t id, const std::string& what) {
    for (std::size_t c = 0; c < expected.size(); ++c) {
      if (std::abs(found[c] - expected[c]) <=
          (sizeof(T) == 4 ? 1e-4 : 1e-11) * (1 + std::abs(expected[c])))
        continue;
      return testing::AssertionFailure()
             << optimizer_.name << ", " << rows_ << " x " << cols_ << ": " << what << " of row "
             << id << ", column " << c << " is " << found[c] << " and not " << expected[c];
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult agrees() {
    testing::AssertionResult result = testing::AssertionSuccess();
    std::vector<T> row(cols_);
    Doubles value(1);
    for (std::size_t id = 0; id < rows_ && result; ++id) {
      table_.get(Rows::range(id, 1), row);
      result = near(row, model_[id].weights, id, "the weight");
      for (const auto& [part, expected] : model_[id].state) {
        const bool per_row = part == "steps" || optimizer_.name == "rowwise_adagrad";
        per_row ? table_.get_state(part, Rows::range(id, 1), value)
                : table_.get_state(part, Rows::range(id, 1), row);
        if (result)
          result = per_row ? near(value, expected, id, part) : near(row, expected, id, part);
      }
    }
    return result;
  }

  const Table table_;
  const Optimizer optimizer_;
  const std::size_t rows_ = table_.rows();
  const std::size_t cols_ = table_.cols();
  std::vector<TextbookRow> model_;
  std::mt19937 random_{static_cast<unsigned>(rows_ * 1000 + cols_)};
};

class Optimizers : public OnEachTarget {
 protected:
  testing::AssertionResult follow_the_textbook(TableSpec spec, std::size_t ids,
                                               unsigned threads = 1) {
    spec.init = Init::uniform(-1, 1, 5);
    const Table table = fresh(spec, threads);
    return spec.type == Type::f32 ? StepComparison<float>(table, spec.optimizer).run(ids)
                                  : StepComparison<double>(table, spec.optimizer).run(ids);
  }
};

TEST_P(Optimizers, FollowTheirFormulasAtAwkwardWidths) {
  for (const Optimizer& optimizer : kEveryOptimizer) {
    for (const Type type : {Type::f32, Type::f64}) {
      for (const std::uint64_t cols : {1, 7, 16, 43}) {
        EXPECT_TRUE(follow_the_textbook(
            {.rows = 5, .cols = cols, .type = type, .optimizer = optimizer}, 7));
      }
    }
  }
}

TEST_P(Optimizers, FollowTheirFormulasOnEveryKindOfTable) {
  for (const Optimizer& optimizer : kEveryOptimizer) {
    EXPECT_TRUE(follow_the_textbook(
        {.kind = Kind::keyed, .rows = 12, .cols = 19, .optimizer = optimizer}, 9));
    for (const Locking locking : {Locking::locked, Locking::hogwild}) {
      EXPECT_TRUE(follow_the_textbook(
          {.kind = Kind::array, .rows = 150, .optimizer = optimizer, .locking = locking}, 9));
    }
    EXPECT_TRUE(follow_the_textbook(
        {.rows = 6, .cols = 19, .optimizer = optimizer, .locking = Locking::hogwild}, 9));
  }
}

INSTANTIATE_TEST_SUITE_P(, Optimizers, OnEachTarget::targets(), OnEachTarget::name);

class Step : public WithDaemon {
 protected:
  Table table_with(const Optimizer& optimizer, Kind kind = Kind::matrix) {
    return session.ensure("t", {.kind = kind, .rows = 5, .cols = 1, .optimizer = optimizer});
  }
};

TEST_F(Step, AdamWorksOnRowsAroundTheLargestRecord) {
  for (const std::uint64_t cols : {8192, 8192 + 37}) {
    const Optimizer& adam = kEveryOptimizer[5];
    const Table table = session.ensure(
        std::to_string(cols), {.rows = 2, .cols = cols, .type = Type::f64, .optimizer = adam});
    EXPECT_TRUE(StepComparison<double>(table, adam).run(2));
  }
}

TEST_F(Step, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const Kind kind : {Kind::matrix, Kind::array, Kind::keyed}) {
    const std::uint64_t cols = kind == Kind::array ? 1 : 50;
    const std::uint64_t rows = 200'003 / cols;
    std::mt19937 random(3);
    std::vector<std::uint32_t> ids(rows);
    for (std::uint32_t& id : ids) id = static_cast<std::uint32_t>(random() % rows);
    Floats gradients(rows * cols);
    for (float& value : gradients) value = static_cast<float>(random() % 999) / 7;
    const auto result = [&](unsigned threads) {
      const Table table =
          connect({.threads = threads})
              .ensure("t", {.kind = kind, .rows = rows, .cols = cols, .optimizer = {"adam"}});
      table.step(ids, gradients);
      table.step(ids, gradients, {.merge = false});
      table.step(Rows::range(3, rows - 3), std::span(gradients).subspan(3 * cols));
      Floats weights(gradients.size());
      table.get(Rows::range(0, rows), weights);
      session.remove("t");
      return weights;
    };
    EXPECT_TRUE(result(1) == result(3)) << "kind " << static_cast<int>(kind);
  }
}

TEST_F(Step, ALongRangeGivesEachRowItsOwnGradient) {
  const Table table = session.ensure(
      "t", {.rows = 100'000, .cols = 1, .optimizer = {"sgd", {{"lr", 1}, {"grad_scale", -1}}}});
  Floats numbers(100'000);
  std::iota(numbers.begin(), numbers.end(), 0);
  table.step(Rows::range(1, 99'999), std::span(numbers).subspan(1));
  EXPECT_TRUE(all_of(table) == numbers);
}

TEST_F(Step, FourProcessesShareAdamsState) {
  const Table table = table_with({"adam", {{"lr", 0.001}}});
  in_processes(4, [&](int) {
    for (int step = 0; step < 1000; ++step) table.step({2}, Floats{1});
  });
  Doubles steps(5);
  table.get_state("steps", Rows::all(), steps);
  EXPECT_THAT(steps, ElementsAre(0, 0, 4000, 0, 0));
  EXPECT_NEAR(all_of(table)[2], -4, 0.001);
}

TEST_F(Step, MergesRepeatsFirstUnlessToldNotTo) {
  const Table table = table_with({"adagrad", {{"lr", 0.1}}});
  table.step({3, 3}, Floats{1, 1});
  table.step({4, 4}, Floats{1, 1}, {.merge = false});
  Floats sums(2);
  table.get_state("sum", {3, 4}, sums);
  EXPECT_THAT(sums, ElementsAre(4, 2));
  EXPECT_THAT(all_of(table),
              ElementsAre(0, 0, 0, FloatEq(-0.1F), FloatEq(-0.1F - 0.1F / std::sqrt(2.0F))));
}

TEST_F(Step, TakesItsRateFromTheCallThenTheHandleThenTheCreator) {
  const Table first = table_with({"sgd", {{"lr", 2}}});
  const Table second = table_with({"sgd", {{"lr", 3}}});
  first.step({0}, Floats{1}, {{{"lr", 5}}});
  first.step({1}, Floats{1});
  second.step({2}, Floats{1});
  session.open("t").step({3}, Floats{1});
  const Floats one = {1};
  second.step_async({4}, one, {{{"lr", 7}}}).wait();
  EXPECT_THAT(all_of(first), ElementsAre(-5, -2, -3, -2, -7));
  EXPECT_EQ(second.spec().optimizer.name, "sgd");
  EXPECT_EQ(second.spec().optimizer.parameters.at(0).value, 3);
  EXPECT_EQ(stat("t")["optimizer"], "sgd");
}

TEST_F(Step, KeepsStateForEachWorker) {
  const Table table = table_with({"dcasgd", {{"lr", 0.5}, {"lambda", 1}}, 2});
  table.step({0}, Floats{2}, {.worker = 0});  // -1
  table.step({0}, Floats{2}, {.worker = 1});  // -1 - (2 + 4 * (-1 - 0)) / 2
  EXPECT_EQ(all_of(table)[0], 0);
  in_processes(1, [](int) {
    setenv("MVD_RANK", "1", 1);
    setenv("MVD_RANKS", "2", 1);
    connect().open("t").step({1}, Floats{2});
  });
  Floats backups(2);
  table.get_state("backup", {0, 1}, backups, 0);
  EXPECT_THAT(backups, ElementsAre(-1, 0));
  table.get_state("backup", {0, 1}, backups, 1);
  EXPECT_THAT(backups, ElementsAre(0, -1));
  EXPECT_TRUE(fails([&] { table.step({0}, Floats{1}, {.worker = 2}); }, MVD_INVALID,
                    {"worker 2", "0 to 1"}));
  EXPECT_TRUE(fails([&] { table.step({0}, Floats{1}); }, MVD_INVALID, {"which worker"}));
  EXPECT_TRUE(fails(
      [&] {
        table.get_state("backup", {0, 1}, backups);
      },
      MVD_INVALID, {"which worker"}));
}

TEST_F(Step, WorksWhileTheProgramExits) {
  const Table table = table_with({"sgd", {{"lr", 1}}});
  in_processes(1, [&](int) {
    static const Table* used = &table;
    used->step({0, 0}, Floats{1, 1});
    std::atexit([] {
      const std::vector<Floats> reuse_freed_memory(64, Floats(4, 7));
      used->step({1, 1}, Floats{1, 2});
      _exit(std::ranges::count(reuse_freed_memory, Floats(4, 7)) == 64 ? 0 : 1);
    });
    std::exit(0);
  });
  EXPECT_THAT(all_of(table), ElementsAre(-2, -3, 0, 0, 0));
}

TEST_F(Step, ClipsGradientsWhoseSquaresOverflow) {
  const Table table = session.ensure(
      "t", {.rows = 1, .cols = 2, .optimizer = {"sgd", {{"lr", 1}, {"clip_norm", 5}}}});
  table.step(Floats{3e30F, 4e30F});
  EXPECT_THAT(all_of(table), ElementsAre(FloatEq(-3), FloatEq(-4)));
  const Table wide = session.ensure(
      "f64", {.rows = 1, .cols = 1, .type = Type::f64, .optimizer = table.spec().optimizer});
  wide.step(Doubles{1e200});
  EXPECT_NEAR(all_of<double>(wide)[0], -5, 1e-12);
}

TEST_F(Step, AdamOutlivesAGradientWhoseSquareOverflows) {
  const Table table = table_with({"adam"});
  table.step({0, 0, 0}, Floats{2e30F, 1, 1}, {.merge = false});
  EXPECT_TRUE(std::isfinite(all_of(table)[0]));
}

TEST_F(Step, WithTheFiniteCheckRefusesTheWholeBatch) {
  const Table table = session.ensure("weights", {.rows = 900, .cols = 3, .optimizer = {"sgd"}});
  std::vector<int> ids(900);
  std::iota(ids.rbegin(), ids.rend(), 0);
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    Floats gradients(2700, 1);
    gradients[3 * 892 + 1] = bad;
    EXPECT_TRUE(fails([&] { table.step(ids, gradients, {.check_finite = true}); }, MVD_INVALID,
                      {"'weights'", "row 7 ", "column 1"}));
  }
  EXPECT_THAT(all_of(table), Each(0));
  table.step(ids, Floats(2700, 3e38F), {.check_finite = true});
  EXPECT_THAT(all_of(table), Each(testing::Lt(0)));
}

TEST_F(Step, RefusesABadOptimizer) {
  const auto refuses = [&](const Optimizer& optimizer, const Words& parts, Type type = Type::f32) {
    return fails(
        [&] { session.ensure("t", {.rows = 1, .cols = 1, .type = type, .optimizer = optimizer}); },
        MVD_INVALID, parts);
  };
  EXPECT_TRUE(refuses({"adamw"}, {"no optimizer 'adamw'", "adam, ftrl"}));
  EXPECT_TRUE(refuses({"sgd", {{"beta1", 0.9}}}, {"sgd has no parameter 'beta1'", "lr"}));
  EXPECT_TRUE(refuses({"sgd", {{"lr", -0.1}}}, {"lr is -0.1", "zero or more"}));
  EXPECT_TRUE(refuses({"sgd", {{"lr", NAN}}}, {"lr is nan"}));
  EXPECT_TRUE(refuses({"sgd", {{"lr", 1}, {"lr", 2}}}, {"lr is given twice"}));
  EXPECT_TRUE(refuses({"sgd", {{"", 1}}}, {"parameter name"}));
  EXPECT_TRUE(refuses({"adam", {{"beta2", 1}}}, {"beta2 is 1", "below 1"}));
  EXPECT_TRUE(refuses({"adam", {{"eps", 1e-60}}}, {"eps is 1e-60", "f32"}));
  EXPECT_TRUE(refuses({"ftrl", {{"lr", 0}}}, {"more than zero"}));
  EXPECT_TRUE(refuses({"adam"}, {"adam needs f32 or f64, not i32"}, Type::i32));
  EXPECT_TRUE(refuses({"", {{"lr", 1}}}, {"no optimizer"}));
  EXPECT_TRUE(refuses({"", {}, 2}, {"no optimizer"}));
  EXPECT_TRUE(fails(
      [&] {
        table_with({"sgd", {{"clip_norm", 1}}}, Kind::array);
      },
      MVD_INVALID, {"clip_value"}));
  EXPECT_TRUE(fails([&] { table_with({"dcasgd", {}, 1U << 20}); }, MVD_LIMIT, {"workers"}));
  EXPECT_TRUE(fails(
      [&] { session.ensure("t", {.rows = 1, .cols = 20000, .optimizer = {"rowwise_adagrad"}}); },
      MVD_LIMIT, {"16384"}));
  EXPECT_TRUE(
      fails([&] { session.ensure("t", {.rows = 1ULL << 43, .cols = 1, .optimizer = {"adam"}}); },
            MVD_LIMIT, {"state"}));
  EXPECT_EQ(stat()["objects"], 0);
}

TEST_F(Step, RefusesABadCallAndChangesNothing) {
  const Table table = table_with({"adam"});
  const Floats two = {1, 1};
  Floats out(1);
  EXPECT_TRUE(fails([&] { table.step({0, 1}, two, {{{"lr", -1}}}); }, MVD_INVALID, {"lr is -1"}));
  EXPECT_TRUE(fails(
      [&] {
        (void)table.step_async({0, 1}, two, {{{"rho", 1}}});
      },
      MVD_INVALID, {"'rho'"}));
  EXPECT_TRUE(fails([&] { table.step({0, 5}, two); }, MVD_INVALID, {"id 5"}));
  EXPECT_TRUE(fails([&] { table.step({0}, two); }, MVD_INVALID, {"need 1"}));
  EXPECT_TRUE(fails([&] { session.open("t", Access::read).step({0, 1}, two); }, MVD_READ_ONLY));
  EXPECT_TRUE(fails([&] { table_with({"sgd"}); }, MVD_MISMATCH, {"with adam", "with sgd"}));
  EXPECT_TRUE(fails([&] { table.get_state("w", {0}, out); }, MVD_INVALID, {"m, v, steps"}));
  EXPECT_TRUE(fails([&] { table.get_state("steps", {0}, out); }, MVD_INVALID, {"f64"}));
  EXPECT_TRUE(fails([&] { session.ensure("plain", {.rows = 2, .cols = 1}).step(two); }, MVD_INVALID,
                    {"no optimizer"}));
  EXPECT_THAT(all_of(table), Each(0));
}

}  // namespace
}  // namespace mvd::test
