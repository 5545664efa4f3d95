// Keyed tables that forget.
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Eviction : public WithDaemon {
 protected:
  Table evicting(const Evict& evict, std::uint64_t rows = 0, std::uint64_t cols = 1) {
    mvd_remove(session.handle(), "t");
    return session.ensure("t", {.kind = Kind::keyed,
                                .rows = rows,
                                .cols = cols,
                                .init = Init::constant(1),
                                .optimizer = {"adagrad"},
                                .evict = evict});
  }
  static void use(const Table& table, std::uint64_t first, std::size_t count) {
    table.add(Rows::range(first, count), Floats(count * table.cols(), 1));
  }
  static std::vector<mvd_key_usage> usage_of(const Table& table, std::uint64_t first,
                                             std::size_t count) {
    std::vector<mvd_key_usage> usage(count, {9, 9});
    table.get_usage(Rows::range(first, count), usage);
    return usage;
  }
  static std::size_t present(const Table& table, std::uint64_t first, std::size_t count) {
    return std::ranges::count_if(usage_of(table, first, count),
                                 [](const mvd_key_usage& usage) { return usage.count > 0; });
  }
  static double seconds_now() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch())
        .count();
  }
};

TEST_F(Eviction, KeepsTheKeysInUseThroughEndlessChurn) {
  constexpr std::size_t kBound = 6000;
  constexpr std::size_t kHot = 3000;
  for (const EvictBy by : {EvictBy::lru, EvictBy::lfu}) {
    const Table table = evicting({kBound, by});
    Json bytes;
    for (std::uint64_t round = 0; round < 40; ++round) {
      if (by == EvictBy::lru || round < 3) use(table, 0, kHot);
      use(table, kHot + round * 500, 500);
      if (round == 12) bytes = stat("t")["bytes"];
    }
    Floats values(kHot);
    table.get(Rows::range(0, kHot), values);
    EXPECT_THAT(values, Each(by == EvictBy::lru ? 41 : 4));
    const Json facts = stat("t");
    EXPECT_EQ(facts["keys"], kBound);
    EXPECT_EQ(facts["evictions"], kHot + 40UL * 500 - kBound);
    EXPECT_EQ(facts["refusals"], 0);
    EXPECT_EQ(facts["bytes"], bytes);
  }
}

TEST_F(Eviction, AKeyComesBackFreshFromEveryKindOfWrite) {
  const Table table = evicting({.max_keys = 6});
  const Rows many = Rows::range(100, 300);
  const Floats ones(300, 1);
  const std::vector<std::function<void()>> floods = {
      [&] { table.set(many, ones); }, [&] { table.step(many, ones); },
      [&] { table.set_state("sum", many, ones); }, [&] { update_rows(table, "copy", many, {2}); }};
  for (const auto& flood : floods) {
    table.step({7}, Floats{3});
    flood();
    EXPECT_EQ(table.key_count(), 6);
    EXPECT_EQ(present(table, 7, 1), 0);
    table.add({7}, Floats{1});
    Floats found(1);
    table.get({7}, found);
    EXPECT_THAT(found, Each(2));
    table.get_state("sum", {7}, found);
    EXPECT_THAT(found, Each(0));
    EXPECT_EQ(usage_of(table, 7, 1)[0].count, 1);
  }
}

TEST_F(Eviction, CountsWritesAndKeepsThemInACheckpoint) {
  const Table table = evicting({.by = EvictBy::lfu, .ttl = 1000});
  const double before = seconds_now();
  use(table, 0, 3);
  table.step({1, 2, 2}, Floats(3, 1));
  const double between = seconds_now();
  table.set({2}, Floats{5});
  Floats values(4);
  table.get(Rows::range(0, 4), values);
  checkpoint(session, path("saved"));
  restore(session, path("saved"));

  const Table restored = session.ensure("t", table.spec());
  const std::vector<mvd_key_usage> usage = usage_of(session.open("t", Access::read), 0, 4);
  for (const std::size_t key : {0, 1, 2}) EXPECT_EQ(usage[key].count, key + 1);
  EXPECT_THAT(usage[1].last_use, AllOf(testing::Ge(before), testing::Le(between)));
  EXPECT_THAT(usage[2].last_use, AllOf(testing::Ge(between), testing::Le(seconds_now())));
  EXPECT_EQ(usage[3].count, 0);
  EXPECT_EQ(usage[3].last_use, 0);
  EXPECT_EQ(restored.spec().evict->ttl, 1000);
}

TEST_F(Eviction, KeysGoByAgeAndNotBefore) {
  constexpr double kTtl = 0.4;
  const Table table = evicting({.ttl = kTtl});
  const double written = seconds_now();
  use(table, 0, 2000);
  EXPECT_TRUE(eventually([&] { return table.key_count() < 2000; }));
  EXPECT_GE(seconds_now(), written + kTtl);
  EXPECT_TRUE(eventually([&] { return table.key_count() == 0; }));
  EXPECT_EQ(stat("t")["evictions"], 2000);
}

TEST_F(Eviction, TimeInACheckpointDoesNotAgeAKey) {
  constexpr double kTtl = 2;
  const Table table = evicting({.ttl = kTtl});
  use(table, 0, 10);
  checkpoint(session, path("saved"));
  EXPECT_TRUE(eventually([&] { return table.key_count() == 0; }));
  const double restored_at = seconds_now();
  restore(session, path("saved"));
  std::this_thread::sleep_for(600ms);
  const std::uint64_t keys = session.open("t").key_count();
  EXPECT_TRUE(keys == 10 || seconds_now() > restored_at + kTtl) << keys;
}

TEST_F(Eviction, RacingWritersNeverFailAndKeepToTheBound) {
  const Table table = evicting({.max_keys = 30}, 0, 24);
  in_processes(4, [&](int number) {
    Floats values(20 * 24UL);
    for (std::uint64_t round = 0; round < 300 && !HasFailure(); ++round) {
      const std::uint64_t first = round * 7 + number;
      const auto value_at = [&](std::size_t at) {
        const std::uint64_t key = first + at / 24;
        return static_cast<float>(key + 2);
      };
      for (std::size_t at = 0; at < values.size(); ++at) values[at] = value_at(at);
      table.set(Rows::range(first, 20), values);
      EXPECT_LE(table.key_count(), 30);
      table.get(Rows::range(first, 20), values);
      for (std::size_t at = 0; at < values.size(); ++at) {
        ASSERT_EQ(values[at], values[at / 24 * 24]) << "a row is torn";
        ASSERT_TRUE(values[at] == 1 || values[at] == value_at(at));
      }
    }
  });
  EXPECT_EQ(table.keys().size(), table.key_count());
}

TEST_F(Eviction, ItsCapacityIsItsBound) {
  const Table table = evicting({}, 100);
  use(table, 0, 1000);
  EXPECT_EQ(table.key_count(), 100);
  checkpoint(session, path("saved"));
  restore(session, path("saved"));
  EXPECT_EQ(session.ensure("t", table.spec()).key_count(), 100);
}

TEST_F(Eviction, RefusesWhatMakesNoSense) {
  EXPECT_TRUE(fails([&] { evicting({.max_keys = 6}, 5); }, MVD_INVALID, {"max_keys is 6"}));
  EXPECT_TRUE(fails([&] { evicting({.ttl = NAN}); }, MVD_INVALID, {"ttl"}));
  EXPECT_TRUE(fails([&] { evicting({.ttl = -1}); }, MVD_INVALID, {"ttl"}));
  EXPECT_TRUE(fails([&] { evicting({.max_keys = 1ULL << 32}); }, MVD_LIMIT));
  EXPECT_TRUE(fails([&] { session.ensure("t", {.rows = 1, .cols = 1, .evict = Evict()}); },
                    MVD_INVALID, {"only a keyed table"}));
  const Table plain = session.ensure("plain", {.kind = Kind::keyed, .cols = 1});
  EXPECT_TRUE(fails([&] { usage_of(plain, 0, 1); }, MVD_INVALID, {"does not evict"}));
  const Table table = evicting({.max_keys = 6});
  TableSpec other = table.spec();
  other.evict.reset();
  EXPECT_TRUE(fails([&] { session.ensure("t", other); }, MVD_MISMATCH, {"lru of 6 keys"}));
  EXPECT_TRUE(fails([&] { table.get_usage({1, 2}, {}); }, MVD_INVALID, {"2 keys"}));
}

// These count on one daemon's order, or its memory.
using EvictionInMemory = Eviction;

TEST_F(EvictionInMemory, ASmallTableAgreesWithAMap) {
  constexpr std::size_t kBound = 50;
  for (const EvictBy by : {EvictBy::lru, EvictBy::lfu}) {
    const Table table = by == EvictBy::lru ? evicting({.by = by}, kBound) : evicting({kBound, by});
    std::map<std::uint64_t, std::pair<std::uint64_t, int>> model;  // count, last use
    const auto worth = [&](const auto& entry) {
      return std::pair(by == EvictBy::lfu ? entry.second.first : 0, entry.second.second);
    };
    std::mt19937 random(3);
    for (int turn = 0; turn < 1500; ++turn) {
      const std::uint64_t key = random() % (1 + random() % 120);
      if (random() % 10 == 0) {
        ASSERT_EQ(table.erase(Rows::range(key, 1)), model.erase(key));
        continue;
      }
      if (!model.contains(key) && model.size() == kBound)
        model.erase(std::ranges::min_element(model, {}, worth));
      model[key] = {model[key].first + 1, turn};
      use(table, key, 1);
      const std::vector<mvd_key_usage> usage = usage_of(table, 0, 120);
      for (std::uint64_t each = 0; each < usage.size(); ++each)
        ASSERT_EQ(usage[each].count, model.contains(each) ? model[each].first : 0) << turn;
    }
  }
}

TEST_F(EvictionInMemory, WithNoBoundItEvictsAtTheBudget) {
  start_daemon({"--memory", "4M"});
  session = connect();
  const Table table = evicting({}, 0, 128);
  for (std::uint64_t first = 0; first < 10'000; first += 500) use(table, first, 500);
  EXPECT_THAT(table.key_count(), AllOf(testing::Gt(3000), testing::Lt(4000)));
  EXPECT_EQ(present(table, 9000, 1000), 1000);
}

TEST_F(EvictionInMemory, AFullDaemonIsRestoredWholeOrNotAtAll) {
  const auto start_with = [&](const char* memory) {
    start_daemon({"--memory", memory});
    session = connect();
  };
  start_with("4M");
  session.ensure("z", {.rows = 1000, .cols = 256});
  const Table table = evicting({}, 0, 128);
  use(table, 0, 5000);
  const std::uint64_t keys = table.key_count();
  checkpoint(session, path("saved"));
  start_with("4M");
  restore(session, path("saved"));
  EXPECT_EQ(session.open("t").key_count(), keys);
  start_with("3900K");
  EXPECT_TRUE(fails([&] { restore(session, path("saved")); }, MVD_NO_MEMORY));
}

TEST_F(EvictionInMemory, KilledWritersLoseNoRow) {
  const Table table = evicting({.max_keys = 40}, 0, 20);
  const Shared<std::atomic<std::uint64_t>> next;
  std::mt19937 random(4);
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    const auto work = [&] {
      for (;;) use(table, next->fetch_add(8), 16);
    };
    const std::uint64_t seen = *next;
    Child first(work);
    Child second(work);
    ASSERT_TRUE(eventually([&] { return *next > seen + 200; }));
    for (Child* victim : {&first, &second}) {
      std::this_thread::sleep_for(random() % 200 * 1us);
      EXPECT_TRUE(victim->running());
      victim->kill();
    }
    EXPECT_EQ(table.key_count(), table.keys().size());
    const std::uint64_t fresh = next->fetch_add(100) + 50;
    use(table, fresh, 40);
    EXPECT_EQ(present(table, fresh, 40), 40);
  }
  EXPECT_GT(stat("t")["repairs"], 0) << "no kill fell inside a lock";
}

}  // namespace
}  // namespace mvd::test
