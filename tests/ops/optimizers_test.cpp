// Each optimizer against its formula, with each instruction set.
#include <cmath>
#include <numeric>
#include <random>

#include "support/targets.h"
#include "support/textbook.h"

namespace mvd::test {
namespace {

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

TEST_P(Optimizers, AdamWorksOnRowsAroundTheLargestRecord) {
  for (const std::uint64_t cols : {8192, 8192 + 37}) {
    EXPECT_TRUE(follow_the_textbook(
        {.rows = 2, .cols = cols, .type = Type::f64, .optimizer = kEveryOptimizer[5]}, 2));
  }
}

template <class T>
void expect_refusals_everywhere(const Table& table, T too_large) {
  for (const std::size_t count : {1, 7, 16, 131, 299}) {
    for (std::size_t at = 0; at < count; ++at) {
      std::vector<T> gradients(count, 1);
      gradients[at] = std::array<T, 4>{NAN, INFINITY, -INFINITY, -too_large}[(at + count) % 4];
      ASSERT_TRUE(fails([&] { table.step(Rows::range(1, count), gradients); }, MVD_INVALID,
                        {"row " + std::to_string(1 + at) + " "}));
    }
  }
  EXPECT_THAT(all_of<T>(table), Each(0));
  table.step(std::vector<T>(300, too_large / 2));
  EXPECT_THAT(all_of<T>(table), Each(testing::Lt(0)));
}

TEST_P(Optimizers, RefuseABadGradientAtAnyPlace) {
  TableSpec spec = {.kind = Kind::array, .rows = 300, .optimizer = {"sgd"}};
  expect_refusals_everywhere(fresh(spec), 1.9e19F);
  spec.type = Type::f64;
  expect_refusals_everywhere(fresh(spec), 1.4e154);
}

INSTANTIATE_TEST_SUITE_P(, Optimizers, OnEachTarget::targets(), OnEachTarget::name);

}  // namespace
}  // namespace mvd::test
