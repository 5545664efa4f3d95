#include "faults/order_ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace mvd::test {
namespace {

constexpr std::int64_t kLap = 1024;
constexpr std::size_t kRingCols = 32;
constexpr auto kRingCount = static_cast<std::int64_t>(Ledger::kWriters);

std::vector<std::int64_t> turns_from(std::int64_t first, std::int64_t last) {
  first = std::max<std::int64_t>(first, 1);
  std::vector<std::int64_t> turns(std::max<std::int64_t>(last + 1 - first, 0));
  std::iota(turns.begin(), turns.end(), first);
  return turns;
}

}  // namespace

OrderLedger::Tables OrderLedger::ensure_tables(const Session& session) {
  return {
      session.ensure(kRings, {.rows = kRingCount * kLap, .cols = kRingCols, .type = Type::i64}),
      session.ensure(kTurns, {.kind = Kind::keyed, .rows = kRingCount * (kLap + 1), .cols = 16})};
}

void OrderLedger::write(const Tables& tables, std::size_t writer) {
  const auto own = static_cast<std::int64_t>(writer);
  const std::int64_t turn = finished_[writer] + 1;
  tables[0].set({own * kLap + turn % kLap}, std::vector(kRingCols, turn));
  tables[1].set({turn * kRingCount + own}, std::vector<float>(16));
  if (turn > kLap) tables[1].erase({(turn - kLap) * kRingCount + own});
  finished_[writer] = turn;
}

void OrderLedger::expect_one_instant(const Model& model) {
  std::vector<std::int64_t> rings(kRingCount * kLap * kRingCols);
  model.table(kRings).get(rings);
  const std::vector<std::uint64_t> keys = model.table(kTurns).keys();
  for (std::int64_t own = 0; own < kRingCount; ++own) {
    std::vector<std::int64_t> in_ring;
    for (std::int64_t row = own * kLap; row < (own + 1) * kLap; ++row) {
      if (rings[row * kRingCols] > 0) in_ring.push_back(rings[row * kRingCols]);
    }
    std::ranges::sort(in_ring);
    std::vector<std::int64_t> in_keys;
    for (const std::uint64_t key : keys) {
      const auto number = static_cast<std::int64_t>(key);
      if (number % kRingCount == own) in_keys.push_back(number / kRingCount);
    }
    std::ranges::sort(in_keys);
    const std::int64_t turn = in_ring.empty() ? 0 : in_ring.back();
    EXPECT_TRUE(in_ring == turns_from(turn - kLap + 1, turn)) << "in turn " << turn;
    EXPECT_TRUE(in_keys == turns_from(turn - kLap, turn - 1) ||
                in_keys == turns_from(turn - kLap, turn) ||
                in_keys == turns_from(turn - kLap + 1, turn))
        << "in turn " << turn;
  }
}

}  // namespace mvd::test
