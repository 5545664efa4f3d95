#include <cmath>
#include <numeric>
#include <random>

#include "support/sandbox.h"
#include "support/textbook.h"

namespace mvd::test {
namespace {

using testing::FloatEq;

class Step : public WithDaemon {
 protected:
  Table table_with(const Optimizer& optimizer, Kind kind = Kind::matrix) {
    return session.ensure("t", {.kind = kind, .rows = 5, .cols = 1, .optimizer = optimizer});
  }

  // One table for each way in which rows are locked.
  std::vector<Table> tables_with(const Optimizer& optimizer, Init init = {}) {
    std::vector<Table> tables;
    for (TableSpec spec : {TableSpec{.rows = 300, .cols = 3},
                           {.rows = 3, .cols = 16'384 + 70},
                           {.kind = Kind::array, .rows = 700},
                           {.kind = Kind::keyed, .rows = 900, .cols = 5},
                           {.rows = 4, .cols = 9, .locking = Locking::hogwild}}) {
      spec.init = init;
      spec.optimizer = optimizer;
      tables.push_back(session.ensure("t" + std::to_string(made_++), spec));
    }
    return tables;
  }

  static Floats weights_of(const Table& table, const Rows& rows, std::size_t count) {
    Floats weights(count * table.cols());
    table.get(rows, weights);
    return weights;
  }

 private:
  int made_ = 0;
};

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
  const Table rowwise =
      session.ensure("rowwise", {.rows = 1,
                                 .cols = 1,
                                 .type = Type::f64,
                                 .optimizer = {"rowwise_adagrad", {{"lr", 1}, {"clip_norm", 5}}}});
  rowwise.step(Doubles{1e200});
  EXPECT_NEAR(all_of<double>(rowwise)[0], -1, 1e-9);
}

TEST_F(Step, AdamOutlivesAGradientWhoseSquareOverflows) {
  const Table table = table_with({"adam"});
  table.step({0, 0, 0}, Floats{2e30F, 1, 1}, {.merge = false, .check_finite = false});
  EXPECT_TRUE(std::isfinite(all_of(table)[0]));
}

TEST_F(Step, RefusesTheWholeBatchForOneBadGradient) {
  // Large enough for several threads, and for several requests to each shard.
  constexpr std::size_t kRows = 9000;
  const Table table =
      connect({.threads = 3}).ensure("weights", {.rows = kRows, .cols = 30, .optimizer = {"adam"}});
  std::vector<int> ids(kRows);
  std::iota(ids.rbegin(), ids.rend(), 0);
  for (const float bad : {NAN, INFINITY, -INFINITY, 2e19F}) {
    Floats gradients(kRows * 30, 1);
    gradients[30 * 8992 + 1] = bad;
    const Words named = {"'weights'", "row 7 ", "column 1)"};
    EXPECT_TRUE(fails([&] { table.step(ids, gradients); }, MVD_INVALID, named));
    EXPECT_TRUE(fails([&] { table.step(ids, gradients, {.merge = false}); }, MVD_INVALID, named));
    EXPECT_TRUE(fails([&] { table.step_async(ids, gradients).wait(); }, MVD_INVALID, named));
    EXPECT_TRUE(fails([&] { table.step(gradients); }, MVD_INVALID, {"row 8992 "}));
  }
  Doubles steps(kRows);
  table.get_state("steps", Rows::all(), steps);
  EXPECT_EQ(steps, Doubles(kRows));
  EXPECT_EQ(all_of(table), Floats(kRows * 30));
}

TEST_F(Step, JudgesTheGradientThatTheOptimizerWouldGet) {
  const Table table = table_with({"adagrad"}, Kind::keyed);
  const auto refuses = [&](const std::function<void()>& step) {
    return fails(step, MVD_INVALID, {"row -3 "});
  };
  const Floats large = {1e19F, 1e19F};
  EXPECT_TRUE(refuses([&] { table.step({-3, -3}, large); }));
  EXPECT_TRUE(refuses([&] { table.step(std::vector(400, -3), Floats(400, 1e17F)); }));
  EXPECT_TRUE(refuses([&] { table.step({1, -3}, Floats{1, 1e10}, {{{"grad_scale", -1e10}}}); }));
  EXPECT_TRUE(refuses([&] { table.step({-3, -3}, Floats{3e38F, 3e38F}, {{{"clip_norm", 1}}}); }));
  EXPECT_TRUE(refuses([&] { table.step({-3}, Floats{INFINITY}, {{{"clip_value", 1}}}); }));
  EXPECT_TRUE(refuses([&] { pool_step(table, {{-3, 1, -3}, {0, 2, 3}}, large); }));
  EXPECT_TRUE(refuses([&] {
    pool_step(table, {{1, -3}, {0, 2}, Pooling::sum, Floats{1, 1e10}}, Floats{1e10});
  }));
  EXPECT_EQ(table.key_count(), 0);

  table.step({0, 0}, large, {.merge = false});
  table.step({0, 0}, Floats{1e30F, -1e30F});
  table.step({0}, Floats{0x1p100F}, {{{"grad_scale", 0x1p-100}}});
  table.step({0}, Floats{1e30F}, {{{"clip_value", 1}}});
  pool_step(table, {{1, 2}, {0, 2, 2}, Pooling::mean}, Floats{2e19F, NAN});
  Floats sums(3);
  table.get_state("sum", {0, 1, 2}, sums);
  EXPECT_THAT(sums, ElementsAre(FloatEq(2e38F), FloatEq(1e38F), FloatEq(1e38F)));
}

TEST_F(Step, TakesAnyGradientIfToldTo) {
  const Table table = table_with({"adam"});
  table.step({0}, Floats{NAN}, {.check_finite = false});
  pool_step(table, {{1}, {0, 1}}, Floats{NAN}, {.check_finite = false});
  EXPECT_THAT(all_of(table), ElementsAre(testing::IsNan(), testing::IsNan(), 0, 0, 0));
  table.set({0}, Floats{5});
  table.reset_state({0});
  table.step({0}, Floats{1});
  EXPECT_FLOAT_EQ(all_of(table)[0], 4.999F);

  const float bad = NAN;
  for (const mvd_step_flags flags :
       {0, +MVD_STEP_CHECK_FINITE, MVD_STEP_CHECK_FINITE | MVD_STEP_UNCHECKED}) {
    const mvd_step_options options = {sizeof options, flags, nullptr, 0, nullptr};
    EXPECT_EQ(mvd_step(table.handle(), mvd_range(2, 1), MVD_F32, &bad, 1, &options), MVD_INVALID);
  }
}

TEST_F(Step, GoesOnFromStateThatWasSet) {
  const Parameters given = {{"lr", 0.1}, {"beta1", 0.8}, {"beta2", 0.9}, {"eps", 0.02}};
  for (const Table& table : tables_with({"adam", given, 2}, Init::constant(3))) {
    const std::size_t cols = table.cols();
    const std::size_t rows = std::min<std::size_t>(table.rows(), 200) - 1;
    const Rows range = Rows::range(1, rows);
    std::vector<std::uint64_t> ids(rows);
    std::iota(ids.begin(), ids.end(), 1);
    Floats m(rows * cols);
    Doubles steps(rows);
    std::iota(m.begin(), m.end(), -5);
    std::iota(steps.begin(), steps.end(), 2);
    table.set_state("steps", range, steps, 1);
    table.set_state("m", ids, m, 1);
    table.set_state("v", range, Floats(m.size(), 900), 1);
    Floats found(m.size());
    table.get_state("m", range, found, 0);
    EXPECT_EQ(found, Floats(m.size()));

    table.step(ids, Floats(m.size(), 1), {.worker = 1});
    table.get(ids, found);
    for (std::size_t row = 0; row < rows; ++row) {
      TextbookRow model = {Doubles(cols, 3),
                           {{"m", Doubles(m.data() + row * cols, m.data() + (row + 1) * cols)},
                            {"v", Doubles(cols, 900)},
                            {"steps", {steps[row]}}}};
      model.step("adam", given, Doubles(cols, 1));
      for (std::size_t c = 0; c < cols; ++c)
        ASSERT_NEAR(found[row * cols + c], model.weights[c], 1e-4) << row << " of " << rows;
    }
  }
}

TEST_F(Step, AResetRowKeepsItsWeightsAndStartsAfresh) {
  // Adam's first step, and no later one with another gradient, has the size of the rate.
  for (const Table& table : tables_with({"adam", {{"lr", 1}}, 2})) {
    const std::size_t cols = table.cols();
    const Rows three = Rows::range(0, 3);
    for (const int worker : {0, 1}) table.step(three, Floats(3 * cols, 5), {.worker = worker});
    table.reset_state({2, 0});
    for (const int worker : {0, 1}) table.step(three, Floats(3 * cols, -1), {.worker = worker});
    EXPECT_THAT(weights_of(table, {0, 2}, 2), Each(testing::FloatNear(0, 1e-5F)));
    EXPECT_THAT(weights_of(table, {1}, 1), Each(testing::Lt(-2)));

    const bool is_keyed = table.spec().kind == Kind::keyed;
    table.reset_state(is_keyed ? Rows::range(0, 1ULL << 60) : Rows::all());
    Floats v(3 * cols);
    table.get_state("v", three, v, 1);
    EXPECT_THAT(v, Each(0));
    if (!is_keyed) continue;
    table.reset_state({77});
    EXPECT_EQ(table.key_count(), 3);
  }
}

TEST_F(Step, RefusesBadStateAndChangesNothing) {
  const Table table = session.ensure("t", {.rows = 600, .cols = 1, .optimizer = {"adam"}});
  const auto refuses = [&](const std::string& part, const auto& values, const Words& parts) {
    return fails([&] { table.set_state(part, {0, 599}, values); }, MVD_INVALID, parts);
  };
  EXPECT_TRUE(refuses("m", Floats{1, NAN}, {"'m' of row 599", "finite"}));
  EXPECT_TRUE(refuses("v", Floats{1, -1}, {"'v' of row 599", "not negative"}));
  EXPECT_TRUE(refuses("steps", Doubles{1, -1}, {"not negative"}));
  EXPECT_TRUE(refuses("steps", Floats{1, 1}, {"f64"}));
  EXPECT_TRUE(refuses("m", Floats{1}, {"need 2"}));
  EXPECT_TRUE(refuses("w", Floats{1, 1}, {"m, v, steps"}));
  EXPECT_TRUE(fails([&] { table.reset_state({600}); }, MVD_INVALID, {"id 600"}));
  const Table reader = session.open("t", Access::read);
  EXPECT_TRUE(fails([&] { reader.set_state("m", {0}, Floats{1}); }, MVD_READ_ONLY));
  EXPECT_TRUE(fails([&] { reader.reset_state(); }, MVD_READ_ONLY));
  EXPECT_TRUE(fails([&] { session.ensure("plain", {.rows = 2, .cols = 1}).reset_state(); },
                    MVD_INVALID, {"no optimizer"}));
  Floats found(2);
  for (const char* part : {"m", "v"}) {
    table.get_state(part, {0, 599}, found);
    EXPECT_THAT(found, Each(0));
  }
  const Table keyed =
      session.ensure("keyed", {.kind = Kind::keyed, .rows = 2, .cols = 1, .optimizer = {"adam"}});
  EXPECT_TRUE(fails([&] { keyed.set_state("m", Rows::range(0, 9000), Floats(9000)); }, MVD_FULL));
  EXPECT_EQ(keyed.key_count(), 0);
}

TEST_F(Step, FtrlFromZeroIsThePapersAlgorithm) {
  constexpr double kRate = 0.3;
  constexpr double kL1 = 2;
  const Table table = table_with({"ftrl", {{"lr", kRate}, {"l1", kL1}, {"l2", 0.5}}});
  std::mt19937 random(9);
  double z = 0;
  double n = 0;
  double w = 0;
  int zeros = 0;
  for (int turn = 0; turn < 1000; ++turn) {
    const auto g = static_cast<float>(w + std::sin(turn / 40.0) / 2 +
                                      static_cast<int>(random() % 201 - 100) / 100.0);
    table.step({0}, Floats{g});
    z += g - (std::sqrt(n + g * g) - std::sqrt(n)) / kRate * w;
    n += g * g;
    w = std::abs(z) <= kL1 ? 0 : -(z - std::copysign(kL1, z)) / ((1 + std::sqrt(n)) / kRate + 0.5);
    zeros += w == 0 ? 1 : 0;
    ASSERT_NEAR(all_of(table)[0], w, 1e-5) << "at step " << turn;
  }
  EXPECT_THAT(zeros, AllOf(testing::Gt(10), testing::Lt(900)));
}

TEST_F(Step, FtrlKeepsWeightsThatItDidNotCompute) {
  for (const Table& table : tables_with({"ftrl", {{"l1", 0.5}, {"l2", 2}}}, Init::constant(-5))) {
    const auto after_a_tiny_step = [&](const StepOptions& options = {}) {
      table.step({1}, Floats(table.cols(), 1e-6F), options);
      return weights_of(table, {1}, 1);
    };
    const auto near = [](float weight) { return Each(testing::FloatNear(weight, 1e-4F)); };
    EXPECT_THAT(after_a_tiny_step(), near(-5));
    table.step({1}, Floats(table.cols(), 30));
    for (const float weight : {0.0F, 7.0F}) {
      table.set({1}, Floats(table.cols(), weight));
      EXPECT_THAT(after_a_tiny_step(), near(weight));
    }
    table.add({1}, Floats(table.cols(), 1));
    EXPECT_THAT(after_a_tiny_step(), near(8));
    EXPECT_THAT(after_a_tiny_step({{{"lr", 0.001}}}), near(8));
    table.reset_state({1});
    EXPECT_THAT(after_a_tiny_step(), near(8));
  }
}

TEST_F(Step, FtrlsWeightStaysFiniteWhenItsSumOfSquaresIsFull) {
  const Table table = session.ensure("t", {.rows = 1, .cols = 1, .optimizer = {"ftrl"}});
  for (int step = 0; step < 3; ++step) table.step({0}, Floats{1.5e19F});
  EXPECT_THAT(all_of(table), Each(AllOf(testing::Lt(-0.1), testing::Gt(-0.3))));
}

TEST_F(Step, DcAsgdCorrectsOnlyForWhatHappenedSinceARowGotItsWeights) {
  // With these, a gradient of 2 takes 1 from a weight, and twice its drift.
  for (const Optimizer& optimizer :
       {Optimizer{"dcasgd", {{"lr", 0.5}, {"lambda", 1}}, 3},
        {"dcasgda", {{"lr", 0.5}, {"lambda", 2}, {"momentum", 0}, {"eps", 1e-20}}, 3}}) {
    for (const Table& table : tables_with(optimizer, Init::constant(5))) {
      const auto after_step_of = [&](int worker) {
        table.step({1}, Floats(table.cols(), 2), {.worker = worker});
        return weights_of(table, {1}, 1);
      };
      const auto expect_start_from = [&](float start) {
        EXPECT_THAT(after_step_of(1), Each(start - 1));
        EXPECT_THAT(after_step_of(2), Each(start));
        EXPECT_THAT(after_step_of(1), Each(start - 3));
      };
      expect_start_from(5);
      table.set({1}, Floats(table.cols(), 1));  // the first step leaves a backup of zero
      expect_start_from(1);
      table.set(Rows::range(0, 3), Floats(3 * table.cols(), 0));
      expect_start_from(0);
      table.reset_state({1});
      expect_start_from(-3);
    }
  }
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

TEST_F(Step, StateThatDecaysEndsAtZeroAndNotAtADenormal) {
  for (const auto& [optimizer, part] : std::vector<std::pair<Optimizer, std::string>>{
           {{"adam", {}}, "m"},
           {{"adam", {{"beta2", 0.9}}}, "v"},
           {{"momentum", {}}, "velocity"},
           {{"dcasgda", {{"momentum", 0.9}}}, "mean_square"}}) {
    const Table table = session.ensure(part, {.rows = 1, .cols = 19, .optimizer = optimizer});
    table.step({0}, Floats(19, 1));
    for (int step = 0; step < 1100; ++step) table.step({0}, Floats(19, 0));
    Floats state(19, 1);
    table.get_state(part, {0}, state);
    EXPECT_THAT(state, Each(0)) << part;
  }
}

}  // namespace
}  // namespace mvd::test
