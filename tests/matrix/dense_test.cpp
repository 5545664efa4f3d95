// The work of BLIS: dense products, scores, the top k and norms.
#include <sys/mman.h>

#include <cmath>
#include <numeric>

#include "matrix/blis.h"
#include "support/matrices.h"

namespace mvd::test {
namespace {

using Scores = WithDaemon;
using Keys = std::vector<std::uint64_t>;

template <class T>
void expect_dense_product(std::size_t most, std::mt19937& random) {
  const Plain a = Plain::random(random() % most, random() % 12, 1, random);
  const Plain b = Plain::random(a.cols, random() % most, 1, random);
  Plain c = Plain::random(a.rows, b.cols, 1, random);
  const ProductOptions options = {2, static_cast<double>(random() % 3),
                                  static_cast<unsigned>(1 + random() % 3)};
  const Plain wanted = product(a, b, 2, options.beta, &c);
  if (options.beta == 0) std::ranges::fill(c.values, NAN);
  Laid<T> result(c, random);
  multiply(Laid<T>(a, random).matrix(), Laid<T>(b, random).matrix(), result.matrix(), options);
  ASSERT_EQ(result.plain(), wanted);
}

TEST(DenseProduct, AgreesInEveryLayout) {
  std::mt19937 random(5);
  for (int round = 0; round < 1500; ++round) {
    SCOPED_TRACE(round);
    const std::size_t most = round < 40 ? 400 : round < 500 ? 40 : 4;
    ASSERT_NO_FATAL_FAILURE(round % 2 == 0 ? expect_dense_product<float>(most, random)
                                           : expect_dense_product<double>(most, random));
  }
}

// BLIS's kernels are assembly, which no sanitizer watches.
TEST(DenseProduct, ReadsNothingPastItsOperands) {
  constexpr std::size_t kArea = 1 << 20;
  auto* const memory = static_cast<std::byte*>(
      mmap(nullptr, 6 * kArea, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (std::size_t i = 0; i < 3; ++i)
    ASSERT_EQ(mprotect(memory + 2 * i * kArea, kArea, PROT_READ | PROT_WRITE), 0);
  std::mt19937 random(13);
  const auto side = [&] { return 1 + random() % (random() % 12 == 0 ? 260 : 36); };
  const auto sweep = [&]<class T>(T) {
    const auto at_the_edge = [&](int area, std::size_t rows, std::size_t cols) {
      const std::span values(reinterpret_cast<T*>(memory + (2 * area + 1) * kArea) - rows * cols,
                             rows * cols);
      return random() % 2 == 0 ? row_major(values, rows, cols) : column_major(values, rows, cols);
    };
    for (int round = 0; round < 50'000; ++round) {
      const std::array sides = {side(), side(), side()};
      multiply(at_the_edge(0, sides[0], sides[1]), at_the_edge(1, sides[1], sides[2]),
               at_the_edge(2, sides[0], sides[2]), {.beta = round % 2 * 1.0, .threads = 1});
    }
  };
  EXPECT_EQ(Child([&] { sweep(0.0F); }).wait(), 0);
  EXPECT_EQ(Child([&] { sweep(0.0); }).wait(), 0);
  munmap(memory, 6 * kArea);
}

TEST(DenseProduct, RunsThisProcessorsKernels) {
#if defined(__x86_64__)
  if (!static_cast<bool>(__builtin_cpu_supports("avx2")))
    GTEST_SKIP() << "the processor is too old to tell";
  EXPECT_THAT(core::blis_kernels(),
              testing::MatchesRegex(
                  static_cast<bool>(__builtin_cpu_supports("avx512vl")) ? "skx" : "zen3|haswell"));
#else
  GTEST_SKIP() << "BLIS chooses by itself here";
#endif
}

TEST(Totals, NeitherOverflowNorLoseSmallTerms) {
  for (const double unit : {1e200, 1e-200})
    EXPECT_DOUBLE_EQ(norm(row_major(Doubles{3 * unit, 4 * unit}, 1, 2)), 5 * unit);
  EXPECT_EQ(norm(row_major(Doubles{1, INFINITY}, 1, 2)), INFINITY);
  EXPECT_TRUE(std::isnan(norm(row_major(Floats{1, NAN}, 1, 2))));
  Floats values(5000, 1);
  values[0] = 0x1p30F;
  EXPECT_EQ(sum(row_major(values, 50, 100)), 0x1p30 + 4999);
}

TEST_F(Scores, AgreeAcrossBlocksAndThreads) {
  std::mt19937 random(6);
  const Plain rows = Plain::random(9000, 24, 1, random);
  const Table table = session.ensure("t", {.rows = rows.rows, .cols = rows.cols});
  table.set(rows.floats());
  const Plain queries = Plain::random(17, rows.cols, 1, random);
  const Plain wanted = product(queries, rows.t());
  for (const unsigned threads : {1, 3}) {
    Laid<float> scores(Plain(queries.rows, rows.rows), threads == 1, 1);
    multiply(Laid<float>(queries, random).matrix(), Matrix(table).t(), scores.matrix(),
             {.threads = threads});
    EXPECT_EQ(scores.plain(), wanted);
  }
  const Plain mix = Plain::random(2, rows.rows, 1, random);
  Laid<float> mixed(Plain(2, rows.cols), random);
  multiply(Laid<float>(mix, random).matrix(), table, mixed.matrix());
  EXPECT_EQ(mixed.plain(), product(mix, rows));

  // Whole numbers give many ties.
  for (const std::size_t k : {1, 10, 9000}) {
    Keys ids(queries.rows * k);
    Floats best(ids.size());
    top_k(connect({.threads = 3}).open("t", Access::read),
          row_major(queries.floats(), queries.rows, rows.cols), row_major(best, queries.rows, k),
          ids);
    for (const std::size_t query : {0, 16}) {
      Keys order(rows.rows);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {},
                               [&](std::uint64_t row) { return -wanted.at(query, row); });
      for (std::size_t place = 0; place < k; ++place) {
        ASSERT_EQ(ids[query * k + place], order[place]);
        ASSERT_EQ(best[query * k + place], wanted.at(query, order[place]));
      }
    }
  }
}

TEST_F(Scores, TheTopKNamesKeysAndRanksNaNLast) {
  const Table table = session.ensure("t", {.kind = Kind::keyed, .rows = 9, .cols = 1});
  table.set(Keys{5, UINT64_MAX, 70}, Floats{NAN, 2, -1});
  const Floats query = {3};
  Keys ids(4);
  Floats scores(4);
  top_k(table, row_major(query, 1, 1), row_major(scores, 1, 3, 4), std::span(ids).first(3));
  EXPECT_THAT(ids, ElementsAre(UINT64_MAX, 70, 5, 0));
  EXPECT_THAT(scores, ElementsAre(6, -3, -INFINITY, 0));
  EXPECT_TRUE(fails([&] { top_k(table, row_major(query, 1, 1), row_major(scores, 1, 4), ids); },
                    MVD_INVALID, {"3 rows"}));
  EXPECT_TRUE(fails([&] { top_k(table, row_major(query, 1, 1), row_major(scores, 1, 3, 4), ids); },
                    MVD_INVALID, {"ids"}));
  Floats all(9);
  EXPECT_TRUE(
      fails([&] { multiply(row_major(query, 1, 1), Matrix(table).t(), row_major(all, 1, 9)); },
            MVD_INVALID, {"keyed"}));
}

}  // namespace
}  // namespace mvd::test
