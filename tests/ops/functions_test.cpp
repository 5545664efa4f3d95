// Row functions against plain loops, on every shape of table.
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "support/matrices.h"
#include "support/targets.h"

namespace mvd::test {
namespace {

using IdList = std::vector<std::uint64_t>;
using testing::DoubleEq;
using testing::IsNan;

const std::vector<TableSpec> kTableShapes = {{.rows = 300, .cols = 3},
                                             {.rows = 200, .cols = 100},
                                             {.rows = 4, .cols = 20'001},
                                             {.kind = Kind::array, .rows = 70'001},
                                             {.kind = Kind::keyed, .rows = 50, .cols = 7},
                                             {.rows = 40, .cols = 9, .locking = Locking::hogwild}};

// Some rows, as a range or as ids.
struct Choice {
  Choice(std::mt19937& random, std::uint64_t among, std::uint64_t count)
      : ids(count), is_range(random() % 2 == 0) {
    std::iota(ids.begin(), ids.end(), random() % (among - count + 1));
    if (!is_range) std::ranges::generate(ids, [&] { return random() % among; });
  }
  [[nodiscard]] Rows rows() const { return is_range ? Rows::range(ids[0], ids.size()) : Rows(ids); }

  IdList ids;
  bool is_range;
};

// A table of small whole numbers, on which the arithmetic is exact, and the same in a vector.
template <class T>
struct Twins {
  Twins(Table made, std::mt19937& random) : table(std::move(made)), model(rows * cols) {
    std::ranges::generate(model,
                          [&] { return static_cast<T>(static_cast<int>(random() % 7) - 3); });
    table.set(Rows::range(0, rows), model);
  }
  T& at(std::uint64_t row, std::uint64_t col) { return model[row * cols + col]; }
  [[nodiscard]] bool agree() const {
    std::vector<T> stored(model.size());
    table.get(Rows::range(0, rows), stored);
    return stored == model;
  }

  Table table;
  std::uint64_t rows = table.rows();
  std::uint64_t cols = table.cols();
  std::vector<T> model;
};

double plain_reduction(const std::string& name, const Doubles& x, const Doubles& y) {
  const auto count_if = [&](const auto& holds) {
    return static_cast<double>(std::ranges::count_if(x, holds));
  };
  const auto size = [](double value) { return std::abs(value); };
  if (name == "sum") return std::accumulate(x.begin(), x.end(), 0.0);
  if (name == "asum") return std::transform_reduce(x.begin(), x.end(), 0.0, std::plus(), size);
  if (name == "nrm2") return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
  if (name == "max") return std::ranges::max(x);
  if (name == "min") return std::ranges::min(x);
  if (name == "amax") return std::abs(std::ranges::max(x, {}, size));
  if (name == "amin") return std::abs(std::ranges::min(x, {}, size));
  if (name == "nnz") return count_if([](double value) { return value != 0; });
  return name == "dot" ? std::inner_product(x.begin(), x.end(), y.begin(), 0.0) : x == y ? 1 : 0;
}

template <class T>
void expect_reductions(Twins<T>& twins, std::mt19937& random) {
  const Choice xs(random, twins.rows, 1 + random() % std::min<std::uint64_t>(twins.rows, 3000));
  const Choice ys = random() % 4 == 0 ? xs : Choice(random, twins.rows, xs.ids.size());
  const auto elements = [&](std::span<const std::uint64_t> ids) {
    Doubles all;
    for (const std::uint64_t id : ids)
      all.insert(all.end(), &twins.at(id, 0), &twins.at(id, 0) + twins.cols);
    return all;
  };
  const Doubles x = elements(xs.ids);
  const Doubles y = elements(ys.ids);
  for (const std::string name :
       {"sum", "asum", "nrm2", "max", "min", "amax", "amin", "nnz", "dot", "equal"}) {
    const bool is_paired = name == "dot" || name == "equal";
    EXPECT_THAT(is_paired ? reduce_rows(twins.table, name, xs.rows(), ys.rows())
                          : reduce_rows(twins.table, name, xs.rows()),
                DoubleEq(plain_reduction(name, x, y)))
        << name;
    Doubles each(xs.ids.size());
    is_paired ? reduce_each_row(twins.table, name, xs.rows(), ys.rows(), each)
              : reduce_each_row(twins.table, name, xs.rows(), each);
    EXPECT_THAT(each.back(), DoubleEq(plain_reduction(name, elements({&xs.ids.back(), 1}),
                                                      elements({&ys.ids.back(), 1}))))
        << name;
  }
  const Choice columns(random, twins.cols, 1 + random() % std::min<std::uint64_t>(twins.cols, 9));
  std::vector<T> pulled(xs.ids.size() * columns.ids.size());
  get_columns(twins.table, xs.rows(), columns.rows(), pulled);
  for (std::size_t i = 0; i < pulled.size(); ++i)
    ASSERT_EQ(pulled[i],
              twins.at(xs.ids[i / columns.ids.size()], columns.ids[i % columns.ids.size()]));
}

// to = from + 2 values, or to = max(to, from), on all columns or on some.
template <class T>
void expect_update(Twins<T>& twins, std::mt19937& random) {
  const Choice to(random, twins.rows,
                  1 + random() % std::min<std::uint64_t>(twins.rows / 2, 20'000));
  const Choice from(random, twins.rows, to.ids.size());
  const bool has_columns = random() % 2 == 0;
  Choice columns(
      random, twins.cols,
      has_columns ? 1 + random() % std::min<std::uint64_t>(twins.cols, 5000) : twins.cols);
  if (!has_columns) std::iota(columns.ids.begin(), columns.ids.end(), 0);
  std::vector<T> values(to.ids.size() * columns.ids.size());
  std::ranges::generate(values, [&] { return static_cast<T>(random() % 3); });
  const UpdateOptions options = {.columns = has_columns ? columns.rows() : Rows::all()};
  const bool takes_values = random() % 2 == 0;
  takes_values ? update_rows(twins.table, "axpy", to.rows(),
                             {from.rows(), 2, Argument::values(values)}, options)
               : update_rows(twins.table, "max", to.rows(), {from.rows()}, options);
  auto value = values.begin();
  for (std::size_t i = 0; i < to.ids.size(); ++i) {
    for (const std::uint64_t col : columns.ids) {
      T& cell = twins.at(to.ids[i], col);
      const T other = twins.at(from.ids[i], col);
      cell = takes_values ? other + 2 * *value++ : std::max(cell, other);
    }
  }
  ASSERT_TRUE(twins.agree());
}

using RowFunctions = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(, RowFunctions, OnEachTarget::targets(), OnEachTarget::name);

TEST_P(RowFunctions, AgreeWithPlainLoopsOnEveryShapeAndType) {
  std::mt19937 random(GetParam() % 1009);
  for (TableSpec spec : kTableShapes) {
    for (const Type type : {Type::f32, Type::f64, Type::i32, Type::i64}) {
      spec.type = type;
      core::visit_type(static_cast<mvd_type>(type), [&]<class T>(T) {
        Twins<T> twins(fresh(spec), random);
        SCOPED_TRACE(testing::Message()
                     << twins.rows << " x " << twins.cols << ", type " << static_cast<int>(type));
        for (int round = 0; round < 4; ++round) expect_update(twins, random);
        expect_reductions(twins, random);
        EXPECT_EQ(reduce_rows(twins.table, "sum"),
                  std::accumulate(twins.model.begin(), twins.model.end(), 0.0));
      });
    }
  }
}

using Formula = long double (*)(long double);
const std::map<std::string, Formula> kFormulas = {
    {"abs", fabsl},
    {"ceil", ceill},
    {"floor", floorl},
    {"sqrt", sqrtl},
    {"exp", expl},
    {"expm1", expm1l},
    {"log", logl},
    {"log10", log10l},
    {"log1p", log1pl},
    {"round", [](long double x) { return std::abs(x) < 1e18 ? floorl(x + 0.5L) : x; }},
    {"signum", [](long double x) { return x == 0          ? 0
                                          : std::isnan(x) ? x
                                                          : copysignl(1, x); }}};

template <class T>
void expect_formulas(const Table& table) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x = {0,
                      1,
                      -1,
                      0.5,
                      -0.5,
                      2.5,
                      -2.5,
                      std::nextafter(T(0.5), T(0)),
                      88,
                      89,
                      -103,
                      709,
                      710,
                      -746,
                      Limits::max(),
                      Limits::min(),
                      Limits::denorm_min(),
                      Limits::infinity(),
                      -Limits::infinity(),
                      Limits::quiet_NaN()};
  std::mt19937 random(1);
  while (x.size() < table.cols())
    x.push_back(std::ldexp(static_cast<T>(static_cast<int>(random())),
                           static_cast<int>(random() % 40) - 60));
  table.set({0}, x);
  for (const auto& [name, formula] : kFormulas) {
    update_rows(table, name, {1}, {Rows{0}});
    std::vector<T> y(x.size());
    table.get({1}, y);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const auto exact = static_cast<T>(formula(x[i]));
      ASSERT_TRUE(y[i] == exact || (std::isnan(y[i]) && std::isnan(exact)) ||
                  (std::isfinite(exact) &&
                   std::abs(y[i] - exact) <=
                       4 * Limits::epsilon() * std::abs(exact) + Limits::denorm_min()))
          << name << "(" << x[i] << ") gave " << y[i] << ", not " << exact;
    }
  }
}

TEST_P(RowFunctions, MapsAreWithinFourUlpEverywhere) {
  expect_formulas<float>(fresh({.rows = 2, .cols = 1003}));
  expect_formulas<double>(fresh({.rows = 2, .cols = 1003, .type = Type::f64}));
}

TEST_P(RowFunctions, ReductionsKeepTheirRangeAndPassOnNaN) {
  const Table table = fresh({.rows = 2, .cols = 100, .type = Type::f64});
  EXPECT_EQ(reduce_rows(table, "amax"), 0);
  EXPECT_EQ(reduce_rows(table, "nrm2"), 0);
  for (const double value : {1e300, 1e-300}) {
    update_rows(table, "copy", {0}, {value});
    EXPECT_NEAR(reduce_rows(table, "nrm2") / value, 10, 1e-14);
  }
  EXPECT_EQ(reduce_rows(table, "equal", {0}, {1}), 1);
  for (const std::int64_t column : {0, 40, 99}) {
    update_rows(table, "copy", {0}, {1e-9});
    EXPECT_EQ(reduce_rows(table, "equal", {0}, {1}), 0);
    update_rows(table, "copy", {0}, {NAN}, {.columns = {column}});
    for (const char* name : {"sum", "nrm2", "max", "min", "amax", "amin"})
      EXPECT_THAT(reduce_rows(table, name), IsNan()) << name;
    EXPECT_EQ(reduce_rows(table, "equal", {0}, {0}), 0);
  }
  EXPECT_EQ(reduce_rows(table, "max", Rows::range(0, 0)), -HUGE_VAL);
  EXPECT_EQ(reduce_rows(table, "sum", IdList{}), 0);
}

using Functions = WithDaemon;

TEST_F(Functions, ArithmeticTakesRowsNumbersAndValues) {
  const Table table = session.ensure("t", {.rows = 3, .cols = 3});
  table.set({0, 1}, Floats{4, -9, 1, 2, 3, 4});
  const auto gives = [&](const char* name, std::initializer_list<Argument> arguments) {
    update_rows(table, name, {2}, arguments);
    Floats row(3);
    table.get({2}, row);
    return row;
  };
  EXPECT_THAT(gives("add", {Rows{0}, Rows{1}}), ElementsAre(6, -6, 5));
  const Rows first{0};
  EXPECT_THAT(gives("add", {first, {1}}), ElementsAre(6, -6, 5));
  EXPECT_THAT(gives("sub", {Rows{1}}), ElementsAre(4, -9, 1));
  EXPECT_THAT(gives("sub", {1, Rows{2}}), ElementsAre(-3, 10, 0));
  EXPECT_THAT(gives("mul", {Rows{2}}), ElementsAre(9, 100, 0));
  EXPECT_THAT(gives("div", {Rows{0}, Rows{1}}), ElementsAre(2, -3, 0.25));
  EXPECT_THAT(gives("axpy", {-2, Rows{1}}), ElementsAre(-2, -9, -7.75));
  EXPECT_THAT(gives("min", {Argument::values(Floats{-3, 0, 0})}), ElementsAre(-3, -9, -7.75));
  EXPECT_THAT(gives("abs", {}), ElementsAre(3, 9, 7.75));
  EXPECT_THAT(gives("pow", {Rows{0}, 2}), ElementsAre(16, 81, 1));
  EXPECT_THAT(gives("soft_threshold", {Rows{0}, 1.5}), ElementsAre(2.5, -7.5, 0));
  EXPECT_THAT(gives("copy", {7}), Each(7));

  const Table whole = session.ensure("whole", {.rows = 1, .cols = 2, .type = Type::i32});
  whole.set(std::array{INT32_MAX, -5});
  update_rows(whole, "add", {0}, {1});
  update_rows(whole, "abs", {0});
  EXPECT_THAT(all_of<int>(whole), ElementsAre(INT32_MIN, 4));
  EXPECT_EQ(reduce_rows(whole, "amax"), 0x1p31);
}

TEST_F(Functions, DiagSetsOnlyTheDiagonal) {
  const Table table = session.ensure("t", {.rows = 3, .cols = 2, .init = Init::constant(5)});
  update_rows(table, "diag", Rows::all(), {1});
  EXPECT_THAT(all_of(table), ElementsAre(1, 5, 5, 1, 5, 5));
  update_rows(table, "diag", Rows::all(), {Argument::values(Floats{2, 3})});
  EXPECT_THAT(all_of(table), ElementsAre(2, 5, 5, 3, 5, 5));
  EXPECT_TRUE(fails([&] { update_rows(table, "diag", {2}, {1}); }, MVD_INVALID, {"column"}));
}

TEST_F(Functions, RandomValuesAreThoseOfANewTableWhateverTheThreads) {
  for (const Init& init : {Init::uniform(-1, 2, 7), Init::normal(3, 0.5, 7)}) {
    const char* const name = init.form == MVD_INIT_UNIFORM ? "uniform" : "normal";
    const Table born = session.ensure(name, {.rows = 30'000, .cols = 21, .init = init});
    const Table table = connect({.threads = 3}).ensure("t", {.rows = 30'000, .cols = 21});
    update_rows(table, name, Rows::all(), {init.a, init.b}, {.seed = 7});
    update_rows(table, name, {5, 2}, {init.a, init.b}, {.columns = {20, 3}, .seed = 7});
    EXPECT_TRUE(all_of(table) == all_of(born));
    EXPECT_EQ(reduce_rows(table, "sum"), reduce_rows(connect({.threads = 1}).open(name), "sum"));
  }
}

TEST_F(Functions, KeysAreInsertedWhenNamedAndListedWhenNot) {
  const Table table =
      session.ensure("t", {.kind = Kind::keyed, .rows = 3, .cols = 2, .init = Init::constant(2)});
  EXPECT_EQ(reduce_rows(table, "sum"), 0);
  EXPECT_EQ(reduce_rows(table, "sum", {9}), 4);
  update_rows(table, "mul", {-1, 7}, {Rows{8, -1}});
  update_rows(table, "add", Rows::all(), {Rows::all()});
  Doubles sums(2);
  reduce_each_row(table, "sum", Rows::all(), sums);
  EXPECT_THAT(sums, ElementsAre(32, 16));
  EXPECT_TRUE(fails([&] { update_rows(table, "abs", {1, 2}); }, MVD_FULL));
  EXPECT_TRUE(fails([&] { update_rows(table, "abs", Rows::range(0, 1ULL << 40)); }, MVD_FULL));
  EXPECT_EQ(table.key_count(), 2);
  EXPECT_EQ(reduce_rows(table, "sum"), 48);
  table.erase({-1});
  EXPECT_EQ(reduce_rows(table, "sum"), 32);
}

TEST_F(Functions, UsersWriteTheirOwn) {
  const Table table = session.ensure("t", {.rows = 5000, .cols = 2});
  transform_rows<float>(table, Rows::all(),
                        [](std::uint64_t id, std::uint64_t first, std::span<float> row) {
                          row[1 - first] = static_cast<float>(id % 3001);
                        });
  using Best = std::pair<float, std::uint64_t>;
  const auto best_of = [](const RowBlock<float>& rows) {
    Best best{};
    for (std::size_t i = 0; i < rows.size(); ++i) best = std::max(best, {rows[i][1], rows.ids[i]});
    return best;
  };
  EXPECT_EQ(map_reduce<float>(table, Rows::all(), Best{}, best_of, std::ranges::max),
            Best(3000, 3000));
  EXPECT_EQ(map_reduce<float>(table, {4000, 7}, Best{}, best_of, std::ranges::max),
            Best(999, 4000));

  const auto give_up = [](std::uint64_t, std::uint64_t, std::span<float> row) {
    row[1] = -1;
    throw std::domain_error("no");
  };
  const Table keyed = session.ensure("keyed", {.kind = Kind::keyed, .rows = 1, .cols = 2});
  for (const Table& either : {table, keyed}) {
    EXPECT_THROW(transform_rows<float>(either, {0}, give_up), std::domain_error);
    update_rows(either, "add", {0}, {1});
    EXPECT_EQ(reduce_rows(either, "min", {0}), 1);
  }
}

TEST_F(Functions, BadCallsNameTheCauseAndChangeNothing) {
  const Table table = session.ensure("t", {.rows = 2, .cols = 2, .type = Type::i32});
  const auto refused = [&](const std::function<void()>& call, const std::string& part) {
    EXPECT_TRUE(fails(call, MVD_INVALID, {part}));
  };
  std::vector<int> out(1);
  Doubles results(1);
  refused([&] { reduce_rows(table, "mean"); }, "there are sum, asum");
  refused([&] { reduce_rows(table, "sum", {0, 2}); }, "id 2 at position 1");
  refused([&] { reduce_rows(table, "dot", {0}); }, "two selections");
  refused([&] { reduce_rows(table, "dot", {0}, {0, 1}); }, "paired");
  refused([&] { reduce_each_row(table, "sum", Rows::all(), results); }, "room for 1");
  refused([&] { get_columns(table, {0}, {-1}, out); }, "column -1");
  refused([&] { get_columns(table, {0}, Rows::range(1, 2), out); }, "do not fit");
  refused([&] { get_columns(table, {0}, {0, 1}, out); }, "need 2 elements");
  refused([&] { update_rows(table, "tanh", {0}); }, "there are copy, add");
  refused([&] { update_rows(table, "tanh", Rows::range(2, 0)); }, "there are copy, add");
  update_rows(table, "add", Rows::range(2, 0), {Rows::range(1, 0)});
  refused([&] { update_rows(table, "copy", {0, 2}, {1}); }, "id 2");
  refused([&] { update_rows(table, "add", {0, 1}, {Rows{0, 2}, 1}); }, "id 2");
  refused([&] { update_rows(table, "add", {0}); }, "takes 1 or 2");
  refused([&] { update_rows(table, "copy", {0}); }, "takes 1 arg");
  refused([&] { update_rows(table, "add", {0}, {0.5}); }, "0.5");
  refused([&] { update_rows(table, "add", {0}, {3e9}); }, "i32");
  refused([&] { update_rows(table, "add", {0}, {Argument::values(Floats(2))}); }, "holds f32");
  refused([&] { update_rows(table, "add", {0}, {Argument::values(out)}); }, "need 2 elements");
  refused([&] { update_rows(table, "exp", {0}); }, "needs f32 or f64");
  refused([&] { update_rows(table, "uniform", {0}, {5, 5}); }, "empty");
  refused([&] { update_rows(table, "uniform", {0}, {Rows{0}, 5}); }, "two numbers");
  refused([&] { transform_rows<float>(table, {0}, [](auto...) {}); }, "holds i32");
  EXPECT_TRUE(
      fails([&] { update_rows(session.open("t", Access::read), "abs", {0}); }, MVD_READ_ONLY));
  EXPECT_THAT(all_of<int>(table), Each(0));
  session.remove("t");
  EXPECT_TRUE(fails([&] { reduce_rows(table, "sum"); }, MVD_STALE));
}

}  // namespace
}  // namespace mvd::test
