// Keyed tables with no capacity.
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Int64s = std::vector<std::int64_t>;

class Growth : public WithDaemon {
 protected:
  // Each key's row has the key plus one in every column.
  Table growing(std::uint64_t cols = 1, const std::string& name = "t") {
    return session.ensure(name, {.kind = Kind::keyed, .cols = cols, .type = Type::i64});
  }
  static Int64s rows_for(std::int64_t first, std::size_t count, std::size_t cols) {
    Int64s values(count * cols);
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = first + static_cast<std::int64_t>(at / cols) + 1;
    return values;
  }
  static void insert(const Table& table, std::int64_t first, std::size_t count) {
    table.add(Rows::range(first, count), rows_for(first, count, table.cols()));
  }
  static bool holds(const Table& table, std::int64_t first, std::size_t count) {
    Int64s values(count * table.cols());
    table.get(Rows::range(first, count), values);
    return values == rows_for(first, count, table.cols());
  }
  static std::uint64_t bytes_of(const std::string& name) { return stat(name)["bytes"]; }
};

TEST_F(Growth, AgreesWithAMapThroughManySplits) {
  constexpr std::size_t kUniverse = 120'000;
  const Table table = growing();
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> universe(kUniverse);
  std::ranges::generate(universe, random);
  std::ranges::sort(universe);
  Int64s model(kUniverse);
  for (int round = 0; round < 24; ++round) {
    const bool erases = round % 4 == 3;
    std::vector<std::uint64_t> keys(1 + random() % 20'000);
    for (std::uint64_t& key : keys) {
      const std::size_t at = random() % kUniverse;
      key = universe[at];
      model[at] = erases ? 0 : model[at] + 1;
    }
    erases ? static_cast<void>(table.erase(keys)) : table.add(keys, Int64s(keys.size(), 1));
    if (round % 6 != 5) continue;
    Int64s found(kUniverse);
    table.get(universe, found);
    ASSERT_TRUE(found == model);
    std::vector<std::uint64_t> present;
    for (std::size_t at = 0; at < kUniverse; ++at) {
      if (model[at] != 0) present.push_back(universe[at]);
    }
    keys = table.keys();
    std::ranges::sort(keys);
    ASSERT_TRUE(keys == present);
    EXPECT_EQ(table.key_count(), present.size());
    EXPECT_EQ(reduce_rows(table, "sum"), std::reduce(model.begin(), model.end()));
  }
}

TEST_F(Growth, AnEmptyTableReadsAsItsInitialValues) {
  const Table table =
      session.ensure("t", {.kind = Kind::keyed, .cols = 2, .init = Init::constant(3)});
  Floats values(2);
  session.open("t", Access::read).get({0}, values);
  EXPECT_THAT(values, Each(3));
  EXPECT_EQ(table.rows(), 0);
  EXPECT_EQ(table.erase({0}), 0);
  EXPECT_THAT(table.keys(), IsEmpty());
  EXPECT_EQ(reduce_rows(table, "sum"), 0);
  EXPECT_TRUE(stat("t")["rows"].is_null());
  EXPECT_TRUE(fails([&] { session.ensure("t", {.kind = Kind::keyed, .rows = 5, .cols = 2}); },
                    MVD_MISMATCH, {"growing"}));
}

TEST_F(Growth, RacingWritersLoseNothingAndReadersMissNothing) {
  constexpr std::int64_t kKeys = 40'000;
  constexpr std::int64_t kStable = 500;
  const Table table = growing(2);
  insert(table, kKeys, kStable);
  const Shared<std::atomic<int>> finished;
  in_processes(4, [&](int number) {
    if (number < 3) {
      for (std::int64_t first = 0; first < kKeys; first += 200) insert(table, first, 200);
      ++*finished;
      return;
    }
    while (*finished < 3 && !HasFailure()) {
      EXPECT_TRUE(holds(table, kKeys, kStable));
      std::vector<std::uint64_t> keys = table.keys();
      std::ranges::sort(keys);
      EXPECT_EQ(std::ranges::adjacent_find(keys), keys.end());
      EXPECT_EQ(keys.end() - std::ranges::lower_bound(keys, kKeys), kStable);
    }
  });
  Int64s values(kKeys * 2);
  table.get(Rows::range(0, kKeys), values);
  for (std::int64_t& value : values) value /= 3;
  EXPECT_TRUE(values == rows_for(0, kKeys, 2));
  EXPECT_EQ(stat("t")["insertions"], kKeys + kStable);
}

TEST_F(Growth, ACheckpointAndAnExportGoOnGrowing) {
  const TableSpec spec = {
      .kind = Kind::keyed, .cols = 3, .init = Init::normal(0, 1, 4), .optimizer = {"adam"}};
  const Table table = session.ensure("t", spec);
  const auto step_and_read = [](const Table& some, std::uint64_t count) {
    some.step(Rows::range(0, count), Floats(count * 3, 1));
    Floats values((count + 1) * 3);  // and a key that is absent
    some.get(Rows::range(0, count + 1), values);
    return values;
  };
  const Floats saved = step_and_read(table, 15'000);
  checkpoint(session, path("saved"));
  save(session, "t", path("t.safetensors"));
  const Floats expected = step_and_read(table, 30'000);
  restore(session, path("saved"));
  EXPECT_TRUE(step_and_read(session.ensure("t", spec), 30'000) == expected);

  load(session, "served", path("t.safetensors"));
  // It was loaded, so any init will do, and it keeps its own.
  const Table served =
      session.ensure("served", {.kind = Kind::keyed, .cols = 3, .init = Init::constant(7)});
  served.add(Rows::range(20'000, 9000), Floats(27'000));
  Floats values(saved.size());
  served.get(Rows::range(0, 15'001), values);
  EXPECT_TRUE(values == saved);
}

TEST_F(Growth, AnExportUnderChurnHasOnlyRowsThatTheTableHad) {
  constexpr std::size_t kKeys = 20'000;
  const Table table = growing(16);
  insert(table, 0, kKeys);
  int erasures = 0;
  const auto erase_some = [&](double /*done*/) { table.erase(Rows::range(kKeys - ++erasures, 1)); };
  save(session, "t", path("t.safetensors"), {.progress = erase_some});
  load(session, "copy", path("t.safetensors"));
  const Table copy = session.open("copy");
  ASSERT_LT(copy.key_count(), kKeys);
  EXPECT_GE(copy.key_count(), kKeys - erasures);
  EXPECT_TRUE(holds(copy, 0, copy.key_count()));
}

// These look at one daemon's memory.
using GrowthInMemory = Growth;

TEST_F(GrowthInMemory, TakesLittleMoreThanItsRecordsAndIndex) {
  const Table table = growing(32);
  EXPECT_LT(bytes_of("t"), 200'000);
  insert(table, 0, 150'000);
  const std::uint64_t bytes = bytes_of("t");
  EXPECT_LT(bytes, 1.5 * 150'000 * (256 + 32));
  EXPECT_EQ(stat()["memory_used"], bytes);
  std::uint64_t in_kernel = 0;
  for (const std::filesystem::path& file : files_in_shm()) {
    if (file.extension() != ".1") continue;
    struct ::stat facts {};
    ASSERT_EQ(::stat(file.c_str(), &facts), 0);
    in_kernel += facts.st_blocks * S_BLKSIZE;
  }
  EXPECT_EQ(in_kernel, bytes);
  insert(table, 0, 150'000);
  EXPECT_EQ(bytes_of("t"), bytes) << "keys that it has made it grow";
}

TEST(GrowthOfALayout, StaysWithinHalfAgainAtAnySize) {
  for (const std::uint64_t cols : {1, 16, 1000}) {
    mvd_table_spec given{};
    given.kind = MVD_KIND_KEYED;
    given.cols = cols;
    given.optimizer = "adam";
    core::Spec spec = core::checked_spec("", given);
    spec.most_keys = core::kMaxKeys;
    const core::Layout layout(spec);
    for (std::uint64_t keys = 1000; keys < 2'000'000'000; keys += keys / 7) {
      EXPECT_LE(layout.bytes_for({keys + keys / 8}),
                keys * (cols * 12 + 8 + 32) * 3 / 2 + (2 << 20))
          << keys << " keys of " << cols;
    }
  }
}

TEST_F(GrowthInMemory, EndsAtTheBudgetWithAnErrorAndNothingChanged) {
  start_daemon({"--memory", "4M"});
  session = connect();
  const Table table = growing(128);
  std::int64_t keys = 0;
  EXPECT_TRUE(fails(
      [&] {
        for (;; keys += 100) insert(table, keys, 100);
      },
      MVD_NO_MEMORY, {"'t'", "--memory"}));
  EXPECT_GT(keys, 3300);
  EXPECT_EQ(table.key_count(), keys);
  EXPECT_TRUE(holds(table, 0, keys));
  EXPECT_EQ(stat("t")["refusals"], 1);
  table.erase(Rows::range(0, 100));
  insert(table, keys, 100);
  EXPECT_TRUE(
      fails([&] { update_rows(table, "copy", Rows::range(0, 1ULL << 35), {1}); }, MVD_FULL));
}

TEST_F(GrowthInMemory, OnlyNewMemoryWaitsForADaemon) {
  const Table table = growing();
  const Table hasty = connect({.timeout = 50ms}).open("t");
  insert(table, 0, 1000);
  const Json memory = stat()["memory_used"];
  daemon().kill();
  insert(hasty, 1000, 10);
  EXPECT_TRUE(fails([&] { insert(hasty, 1010, 30'000); }, MVD_UNAVAILABLE));
  EXPECT_EQ(hasty.key_count(), 1010);
  start_daemon();
  EXPECT_EQ(stat()["memory_used"], memory);
  insert(table, 1010, 30'000);
  EXPECT_TRUE(holds(table, 0, 31'010));
}

TEST_F(GrowthInMemory, LosesNothingWhenWritersAndTheDaemonAreKilled) {
  constexpr std::int64_t kApart = 1LL << 40;
  constexpr std::size_t kBatch = 40;
  const Table table = growing(3);
  const Shared<std::array<std::atomic<std::int64_t>, 2>> acknowledged;
  std::mt19937 random(2);
  for (int round = 0; round < 40 || table.key_count() < 40'000; ++round) {
    const auto work = [&](int writer) {
      for (std::atomic<std::int64_t>& done = (*acknowledged)[writer];; done += kBatch) {
        const std::int64_t first = writer * kApart + done;
        table.set(Rows::range(first, kBatch), rows_for(first, kBatch, 3));
      }
    };
    const std::int64_t before = (*acknowledged)[0] + (*acknowledged)[1];
    Child first([&] { work(0); });
    Child second([&] { work(1); });
    ASSERT_TRUE(eventually([&] { return (*acknowledged)[0] + (*acknowledged)[1] > before; }));
    if (round % 8 == 7) daemon().kill();
    for (Child* victim : {&first, &second}) {
      std::this_thread::sleep_for(random() % 200 * 1us);
      EXPECT_TRUE(victim->running());
      victim->kill();
    }
    if (round % 8 == 7) start_daemon();
  }
  std::size_t sure = 0;
  for (const int writer : {0, 1}) {
    EXPECT_TRUE(holds(table, writer * kApart, (*acknowledged)[writer]));
    sure += (*acknowledged)[writer];
  }
  EXPECT_THAT(table.key_count(), AllOf(table.keys().size(), testing::Le(sure + 2 * kBatch)));
  EXPECT_GT(stat("t")["repairs"], 0) << "no kill fell inside a lock";
}

}  // namespace
}  // namespace mvd::test
