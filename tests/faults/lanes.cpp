#include "faults/lanes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace mvd::test {
namespace {

constexpr std::uint64_t kLaneRows = 12;  // a block on each of three shards
constexpr std::size_t kLaneCols = 32;
constexpr std::size_t kLaneValues = kLaneRows * kLaneCols;

}  // namespace

Table Lanes::ensure_table(const Session& session) {
  return session.ensure(
      "lanes",
      {.rows = Ledger::kWriters * kLanes * kLaneRows, .cols = kLaneCols, .type = Type::i64});
}

void Lanes::check(const Table& table, std::size_t writer, std::int64_t lane) const {
  const Lane& calls = writers_[writer].lanes[lane];
  std::vector<std::int64_t> values(kLaneValues);
  table.get(Rows::range((writer * kLanes + lane) * kLaneRows, kLaneRows), values);
  for (std::size_t first = 0; first < kLaneValues; first += kLaneCols) {
    const std::span row = std::span(values).subspan(first, kLaneCols);
    EXPECT_EQ(std::ranges::count(row, row[0]), kLaneCols) << "a row is torn";
    EXPECT_GE(row[0], calls.ended) << "a write is lost";
    EXPECT_LE(row[0], calls.begun) << "a write is doubled";
  }
}

void Lanes::write(const Table& table, std::size_t writer, std::mt19937_64& random) {
  Writer& own = writers_[writer];
  const auto rows_of = [&](std::int64_t lane) {
    return Rows::range((writer * kLanes + lane) * kLaneRows, kLaneRows);
  };
  if (const Lane& last = own.lanes[own.lane % kLanes]; last.begun != last.ended) {
    // It is set to where it should be, so it can be checked wherever this is cut short.
    const std::int64_t next = (own.lane + 1) % kLanes;
    check(table, writer, next);
    table.set(rows_of(next), std::vector(kLaneValues, own.lanes[next].begun.load()));
    own.lanes[next].ended = own.lanes[next].begun.load();
    ++own.lane;
  }
  const std::int64_t lane = own.lane % kLanes;
  const std::vector<std::int64_t> ones(kLaneValues, 1);
  ++own.lanes[lane].begun;
  random() % 2 == 0 ? table.add(rows_of(lane), ones) : table.add_async(rows_of(lane), ones).wait();
  ++own.lanes[lane].ended;
  ++own.total;
  if (random() % 4 == 0) check(table, writer, lane);
}

void Lanes::check_all(const Table& table) const {
  for (std::size_t writer = 0; writer < writers_.size(); ++writer) {
    for (std::int64_t lane = 0; lane < kLanes; ++lane) check(table, writer, lane);
  }
}

std::int64_t Lanes::calls_in_doubt() const {
  std::int64_t count = 0;
  for (const Writer& writer : writers_) count += writer.lane;
  return count;
}

}  // namespace mvd::test
