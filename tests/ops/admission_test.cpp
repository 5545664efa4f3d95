// Keyed tables whose keys wait for their rows.
#include <map>
#include <random>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Admission : public WithDaemon {
 protected:
  Table admitting(std::uint32_t after, std::uint64_t rows = 0, std::optional<Evict> evict = {}) {
    return session.ensure("t", {.kind = Kind::keyed,
                                .rows = rows,
                                .cols = 1,
                                .optimizer = {"sgd", {{"lr", 1}}},
                                .evict = evict,
                                .admit_after = after});
  }
  static void write(const Table& table, std::uint64_t first, std::size_t count) {
    table.add(Rows::range(first, count), Floats(count, 1));
  }
};

TEST_F(Admission, AgreesWithExactCountsThroughASeededHistoryAndARestore) {
  constexpr std::size_t kUniverse = 120'000;
  Table table = admitting(3);
  std::vector<int> writes(kUniverse);
  std::mt19937 random(4);
  for (int round = 0; round < 12; ++round) {
    std::vector<std::uint64_t> keys(round % 4 == 3 ? 5000 : 30'000);
    for (std::uint64_t& key : keys) {
      key = random() % kUniverse;
      writes[key] = round % 4 != 3 ? writes[key] + 1 : writes[key] >= 3 ? 0 : writes[key];
    }
    round % 4 == 3 ? static_cast<void>(table.erase(keys)) : table.add(keys, Floats(keys.size(), 1));
    if (round != 5) continue;
    checkpoint(session, path("saved"));
    restore(session, path("saved"));
    table = table.latest();
  }
  Floats found(kUniverse);
  table.get(Rows::range(0, kUniverse), found);
  for (std::size_t key = 0; key < kUniverse; ++key)
    ASSERT_EQ(found[key], std::max(writes[key] - 2, 0)) << key;
  EXPECT_EQ(stat("t")["waiting_keys"],
            std::ranges::count(writes, 1) + std::ranges::count(writes, 2));
}

TEST_F(Admission, EveryKindOfWriteCountsAndNoRead) {
  const Table table = admitting(5);
  Floats one = {1};
  table.set({7}, one);
  table.step({7, 7}, Floats{1, 1});
  pool_step(table, {{7, 7}, {0, 2}}, one);
  pool(table, {{7}, {0, 1}}, one);
  update_rows(table, "add", {7}, {1});
  table.get({7}, one);
  EXPECT_EQ(table.key_count(), 0);
  table.add({7}, Floats{3});
  table.admit({7, 8});
  Floats found(2);
  table.get({7, 8}, found);
  EXPECT_THAT(found, ElementsAre(3, 0));
  EXPECT_EQ(table.key_count(), 2);
  EXPECT_TRUE(fails([&] { admitting(4); }, MVD_MISMATCH, {"admit_after 5"}));
  EXPECT_TRUE(fails([&] { admitting(4097); }, MVD_LIMIT));
}

TEST_F(Admission, ATransformCountsOnce) {
  const Table table = admitting(3);
  for (const std::uint64_t keys : {0, 0, 1}) {
    transform_rows<float>(table, {7},
                          [](auto /*id*/, auto /*column*/, std::span<float> row) { row[0] += 2; });
    EXPECT_EQ(table.key_count(), keys);
  }
}

TEST_F(Admission, KeysThatWaitNeedNoRoom) {
  const Table table = admitting(2, 10);
  write(table, 0, 2000);
  write(table, 0, 4);
  EXPECT_TRUE(fails([&] { write(table, 0, 2000); }, MVD_FULL));
  EXPECT_EQ(table.key_count(), 4);
}

TEST_F(Admission, RacingWritersAdmitEachKeyAtItsTurn) {
  constexpr std::size_t kKeys = 70'000;
  const Table table = admitting(3);
  in_processes(4, [&](int /*number*/) {
    for (std::size_t first = 0; first < kKeys; first += 1000) write(table, first, 1000);
  });
  Floats found(kKeys);
  table.get(Rows::range(0, kKeys), found);
  EXPECT_EQ(std::ranges::count(found, 2), kKeys);
  EXPECT_EQ(stat("t")["waiting_keys"], 0);
}

// These look at one daemon's memory.
using AdmissionInMemory = Admission;

TEST_F(AdmissionInMemory, AKeyThatWaitsTakesAFewBytes) {
  const Table table = admitting(2);
  write(table, 0, 600'000);
  EXPECT_LE(table.key_count(), 1);
  EXPECT_LT(stat("t")["bytes"], 9 * 600'000);
}

TEST_F(AdmissionInMemory, IsBoundedInATableThatEvictsAndStillAdmits) {
  const Table table = admitting(3, 0, Evict{100});
  Json bytes;
  for (std::uint64_t round = 0; round < 30; ++round) {
    write(table, 1000 + round * 10'000, 10'000);
    if (round >= 20) write(table, 0, 50);
    if (round == 24) bytes = stat("t")["bytes"];
  }
  EXPECT_EQ(stat("t")["bytes"], bytes);
  EXPECT_LT(bytes, 1 << 20);
  EXPECT_EQ(table.key_count(), 50);
}

TEST_F(AdmissionInMemory, CountsEvenIfMemoryEndedBeforeTheFirstWrite) {
  start_daemon({"--memory", "2M"});
  session = connect();
  const Table table = admitting(2, 100);
  const Table other = session.ensure("other", {.kind = Kind::keyed, .cols = 64});
  const auto fill = [&] {
    for (std::int64_t key = 0;; ++key) other.add({key}, Floats(64));
  };
  ASSERT_TRUE(fails(fill, MVD_NO_MEMORY));
  for (int turn = 0; turn < 2; ++turn) write(table, 1, 1);
  EXPECT_EQ(table.key_count(), 1);
}

TEST_F(AdmissionInMemory, ForgetsRatherThanFailsWhenMemoryEnds) {
  start_daemon({"--memory", "1M"});
  session = connect();
  const Table table = admitting(2);
  table.admit({0});
  write(table, 1000, 300'000);
  for (int turn = 0; turn < 2; ++turn) write(table, 1, 1);
  EXPECT_EQ(table.key_count(), 2);
}

}  // namespace
}  // namespace mvd::test
