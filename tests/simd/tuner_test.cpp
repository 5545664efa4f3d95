#include "simd/tuner.h"

#include <gtest/gtest.h>

#include <set>
#include <utility>

namespace mvd::core {
namespace {

std::set<unsigned> plans_of(const Tuner& tuner, unsigned calls, std::size_t rows) {
  std::set<unsigned> plans;
  for (unsigned call = 0; call < calls; ++call)
    tuner.run(rows, [&](unsigned plan) { plans.insert(plan); });
  return plans;
}

TEST(Tuner, TriesEveryPlanAndThenKeepsToOne) {
  const Tuner tuner(3, 1);
  EXPECT_EQ(plans_of(tuner, 3, 100), (std::set<unsigned>{0, 1, 2}));
  unsigned changes = 0;
  unsigned last = 0;
  constexpr unsigned kCalls = 20'000;
  for (unsigned call = 0; call < kCalls; ++call)
    tuner.run(100, [&](unsigned plan) { changes += std::exchange(last, plan) != plan ? 1 : 0; });
  EXPECT_LT(changes, kCalls / 20);
}

TEST(Tuner, TriesThemAgainLater) {
  const Tuner tuner(2, 0);
  plans_of(tuner, 1000, 100);
  EXPECT_EQ(plans_of(tuner, 10'000, 100), (std::set<unsigned>{0, 1}));
}

TEST(Tuner, GivesShortCallsTheUsualPlan) {
  EXPECT_EQ(plans_of(Tuner(4, 2), 10'000, 3), std::set<unsigned>{2});
}

}  // namespace
}  // namespace mvd::core
