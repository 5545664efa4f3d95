#include <cmath>
#include <numbers>
#include <numeric>

#include "support/targets.h"

namespace mvd::test {
namespace {

class NormalValues : public OnEachTarget {
 protected:
  // Of absent keys, so that this process draws them.
  Floats draw(std::uint64_t rows, std::uint64_t cols) {
    Floats values(rows * cols);
    fresh({.kind = Kind::keyed, .rows = 1, .cols = cols, .init = Init::normal(0, 1, 7)})
        .get(Rows::range(0, rows), values);
    return values;
  }
};

TEST_P(NormalValues, HaveTheDistributionAndNoCorrelation) {
  constexpr std::size_t kCols = 301;
  Floats values = draw(700, kCols);
  const auto count = static_cast<double>(values.size());
  for (const std::size_t lag : {1UL, 2UL, 256UL, kCols}) {
    const double product = std::inner_product(values.begin() + static_cast<std::ptrdiff_t>(lag),
                                              values.end(), values.begin(), 0.0);
    EXPECT_LT(std::abs(product), 4 * std::sqrt(count)) << lag;
  }
  // Kolmogorov and Smirnov's test, which a true sample fails once in a thousand.
  std::ranges::sort(values);
  double farthest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double below = std::erfc(-values[i] / std::numbers::sqrt2) / 2;
    farthest = std::max(farthest, std::abs(below - static_cast<double>(i) / count));
  }
  EXPECT_LT(farthest, 1.95 / std::sqrt(count));
  EXPECT_THAT(values.back(), AllOf(testing::Gt(3.8), testing::Lt(6)));
}

// A checkpoint holds no absent key, so these bits may never change.
TEST_P(NormalValues, AreTheSameBitsEverywhere) {
  const Floats values = draw(100, 77);
  EXPECT_EQ(XXH3_64bits(values.data(), values.size() * sizeof(float)), 6804032563961788540U);
}

INSTANTIATE_TEST_SUITE_P(, NormalValues, OnEachTarget::targets(), OnEachTarget::name);

using InitialValues = WithDaemon;

// Nobody wrote that row before it was saved.
TEST_F(InitialValues, OfVersion1StayAsTheyWereThroughLaterCheckpoints) {
  restore(session, MVD_TEST_SOURCES "/io/version-1", {.names = {"adam"}});
  checkpoint(session, path("again"));
  restore(session, path("again"));
  Floats stored(2);
  session.open("adam").get({1}, stored);
  Floats drawn(2);
  session
      .ensure("alike", {.kind = Kind::keyed, .cols = 2, .init = session.open("adam").spec().init})
      .get({1}, drawn);
  EXPECT_EQ(drawn, stored);
}

}  // namespace
}  // namespace mvd::test
