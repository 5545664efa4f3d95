#include <map>
#include <numeric>
#include <random>

#include "support/locks.h"
#include "support/targets.h"

namespace mvd::test {
namespace {

using Keys = std::vector<std::uint64_t>;
using Mask = std::vector<std::uint8_t>;
using testing::UnorderedElementsAre;

// Makes random calls on a keyed table and on a map, and compares all that they return.
template <class T>
class MapComparison {
 public:
  MapComparison(Table table, Keys universe)
      : table_(std::move(table)), universe_(std::move(universe)) {}

  void run(int rounds, std::size_t most_keys) {
    for (int round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
      Keys keys(1 + random_() % most_keys);
      for (std::uint64_t& key : keys) key = universe_[random_() % universe_.size()];
      if (round % 3 < 2) {
        write(keys, round % 3 == 0);
      } else {
        std::uint64_t erased = 0;
        for (const std::uint64_t key : keys) erased += model_.erase(key);
        EXPECT_EQ(table_.erase(keys), erased);
      }
      compare();
    }
  }

  int refusals = 0;

 private:
  void write(const Keys& keys, bool add) {
    std::vector<T> values(keys.size() * cols_);
    for (T& value : values) value = static_cast<T>(random_() % 100);
    auto after = model_;
    for (std::size_t at = 0; at < values.size(); ++at) {
      T& stored = after.try_emplace(keys[at / cols_], cols_, kInitial).first->second[at % cols_];
      stored = (add ? stored : 0) + values[at];
    }
    const auto call = [&] { add ? table_.add(keys, values) : table_.set(keys, values); };
    if (after.size() > table_.rows()) {
      EXPECT_TRUE(fails(call, MVD_FULL, {"is full"}));
      ++refusals;
      return;
    }
    call();
    model_ = after;
  }

  void compare() {
    std::vector<T> values(universe_.size() * cols_);
    Mask found(universe_.size(), 9);
    table_.find(universe_, values, found);
    Keys present;
    for (std::size_t i = 0; i < universe_.size(); ++i) {
      const auto entry = model_.find(universe_[i]);
      const std::vector<T> expected =
          entry != model_.end() ? entry->second : std::vector<T>(cols_, kInitial);
      ASSERT_EQ(found[i], entry != model_.end() ? 1 : 0) << "key " << universe_[i];
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), &values[i * cols_]))
          << "key " << universe_[i] << ", " << cols_ << " columns";
    }
    for (const auto& [key, row] : model_) present.push_back(key);
    Keys listed = table_.keys();
    std::ranges::sort(listed);
    EXPECT_EQ(listed, present);
    EXPECT_EQ(table_.key_count(), present.size());
  }

  static constexpr T kInitial = 3;
  const Table table_;
  const std::size_t cols_ = table_.cols();
  const Keys universe_;
  std::map<std::uint64_t, std::vector<T>> model_;
  std::mt19937_64 random_{cols_};
};

class KeyedTables : public OnEachTarget {
 protected:
  template <class T>
  Table keyed(std::uint64_t rows, std::uint64_t cols, unsigned threads = 1) {
    return fresh({.kind = Kind::keyed,
                  .rows = rows,
                  .cols = cols,
                  .type = kTypeOf<T>,
                  .init = Init::constant(3)},
                 threads);
  }

  static Keys random_keys(std::size_t count) {
    Keys keys(count);
    std::ranges::generate(keys, std::mt19937_64(count));
    return keys;
  }
};

TEST_P(KeyedTables, AgreeWithAMapAtAwkwardWidths) {
  for (const std::uint64_t cols : {1, 2, 3, 8, 16, 21, 64, 128, 129}) {
    MapComparison<float>(keyed<float>(20, cols), random_keys(30)).run(8, 20);
    MapComparison<double>(keyed<double>(20, cols), random_keys(30)).run(8, 20);
    MapComparison<std::int32_t>(keyed<std::int32_t>(20, cols), random_keys(30)).run(8, 20);
    MapComparison<std::int64_t>(keyed<std::int64_t>(20, cols), random_keys(30)).run(8, 20);
  }
}

TEST_P(KeyedTables, AgreeWhenAllKeysCollide) {
  for (const std::uint64_t rows : {4, 7, 20}) {
    const Table table = keyed<float>(rows, 2);
    MapComparison<float> comparison(table, colliding_keys(*shard_of("fresh"), rows * 3 / 2));
    comparison.run(300, 6);
    EXPECT_GT(comparison.refusals, 0);
  }
}

TEST_P(KeyedTables, AgreeOnLargeBatchesAndSeveralThreads) {
  MapComparison<float>(keyed<float>(2000, 3), random_keys(2600)).run(9, 2500);
  MapComparison<double>(keyed<double>(1300, 210, 3), random_keys(1300)).run(2, 4000);
}

INSTANTIATE_TEST_SUITE_P(, KeyedTables, OnEachTarget::targets(), OnEachTarget::name);

class Keyed : public WithDaemon {
 protected:
  Table keyed(std::uint64_t rows, std::uint64_t cols = 1, Type type = Type::f32) {
    return session.ensure("t", {.kind = Kind::keyed, .rows = rows, .cols = cols, .type = type});
  }
};

TEST_F(Keyed, HasNoReservedKeyAndAnswersInRequestOrder) {
  const Table table = keyed(4);
  table.add(Keys{UINT64_MAX, 0, 7, UINT64_MAX}, Floats{1, 2, 3, 4});
  Floats values(5);
  Mask found(5);
  table.find(Keys{7, UINT64_MAX, 8, 0, 7}, values, found);
  EXPECT_THAT(values, ElementsAre(3, 5, 0, 2, 3));
  EXPECT_THAT(found, ElementsAre(1, 1, 0, 1, 1));

  const std::span one(values.data(), 1);
  table.add_async(std::vector<std::int32_t>{-1}, one).wait();
  table.get(std::vector<std::int32_t>{-1}, one);
  EXPECT_EQ(one[0], 8);
  table.get(std::vector<std::uint32_t>{UINT32_MAX}, one);
  EXPECT_EQ(one[0], 0);
  EXPECT_THAT(session.open("t", Access::read).keys(), UnorderedElementsAre(0, 7, UINT64_MAX));
  const Json facts = stat("t");
  EXPECT_EQ(facts["kind"], "keyed");
  EXPECT_EQ(facts["keys"], 3);
  EXPECT_EQ(facts["sum"], 13);
}

TEST_F(Keyed, SpreadsConsecutiveKeysEvenly) {
  keyed(30000);
  const auto shard = shard_of("t");
  std::array<int, 3> thirds{};
  for (std::uint64_t key = 0; key < 30000; ++key)
    ++thirds.at(shard->index()->stripe_of_key(key) % 3);
  EXPECT_THAT(thirds, Each(AllOf(testing::Gt(9500), testing::Lt(10500))));
}

TEST_F(Keyed, StartsAKeyAsAMatrixStartsThatRow) {
  const Init init = Init::normal(0, 1, 9);
  const Floats expected = all_of(session.ensure("dense", {.rows = 6, .cols = 5, .init = init}));
  const Table table =
      session.ensure("t", {.kind = Kind::keyed, .rows = 2, .cols = 5, .init = init});
  table.add({4}, Floats(5));
  Floats values(30);
  table.get(Rows::range(0, 6), values);
  EXPECT_EQ(values, expected);
  EXPECT_EQ(table.key_count(), 1) << "reading inserted";
}

TEST_F(Keyed, GivesAnErasedKeysRowAwayWithoutItsState) {
  const Table table = session.ensure(
      "t", {.kind = Kind::keyed, .rows = 1, .cols = 1, .optimizer = {"adam", {}, 2}});
  for (const int worker : {0, 1}) table.step({5}, Floats{1}, {.worker = worker});
  EXPECT_TRUE(fails(
      [&] {
        table.step({5, 6, 6}, Floats{1, 1, 1}, {.worker = 0});
      },
      MVD_FULL, {"room for 0", "brings 1"}));
  EXPECT_EQ(table.erase(Rows::range(6, 1ULL << 62)), 0);
  EXPECT_EQ(table.erase(Rows::range(0, 1ULL << 62)), 1);
  table.set({6}, Floats{2});
  for (const int worker : {0, 1}) {
    Floats m(2, 9);
    std::vector<double> steps(2, 9);
    table.get_state("m", {5, 6}, m, worker);
    table.get_state("steps", {5, 6}, steps, worker);
    EXPECT_THAT(m, Each(0));
    EXPECT_THAT(steps, Each(0));
  }
}

TEST_F(Keyed, RacingWritersFillItExactlyAndLoseNothing) {
  const Table table = keyed(5000, 3, Type::i64);
  Keys keys(5000);
  std::iota(keys.begin(), keys.end(), 1ULL << 40);
  std::vector<std::int64_t> values(15000, 1);
  in_processes(4, [&](int number) {
    std::ranges::shuffle(keys, std::mt19937(number));
    for (std::size_t first = 0; first < keys.size(); first += 50)
      table.add(std::span(keys).subspan(first, 50), std::span(values).first(150));
  });
  table.get(keys, values);
  EXPECT_THAT(values, Each(4));
  EXPECT_EQ(table.key_count(), 5000);
}

// Rows go from key to key, and the keys that stay move between their bucket and its chain.
TEST_F(Keyed, AReaderNeverGetsAnotherKeysRow) {
  constexpr std::size_t kCols = 40;
  const Table table = keyed(16, kCols, Type::i64);
  const Keys keys = colliding_keys(*shard_of("t"), 16);
  const auto put = [&](std::uint64_t key) {
    table.set(Keys{key}, std::vector(kCols, static_cast<std::int64_t>(key) + 1));
  };
  for (const std::uint64_t key : keys) put(key);
  const Child churner([&] {
    for (std::mt19937 random(1);;) {
      const Keys gone = {keys[random() % 8 * 2], keys[random() % 8 * 2]};
      table.erase(gone);
      for (const std::uint64_t key : gone) put(key);
    }
  });
  std::vector<std::int64_t> values(keys.size() * kCols);
  Mask found(keys.size());
  int misses = 0;
  EXPECT_TRUE(eventually([&] {
    for (int round = 0; round < 200 && !HasFailure(); ++round) {
      table.find(keys, values, found);
      for (std::size_t i = 0; i < keys.size(); ++i) {
        EXPECT_TRUE(found[i] == 1 || i % 2 == 0) << "a key that stays was missed";
        const std::int64_t expected = found[i] == 1 ? static_cast<std::int64_t>(keys[i]) + 1 : 0;
        EXPECT_EQ(std::count(&values[i * kCols], &values[i * kCols] + kCols, expected), kCols);
        misses += 1 - found[i];
      }
    }
    return misses > 1000 || HasFailure();
  }));
}

TEST_F(Keyed, IndexCostsAtMost32BytesAKey) {
  for (std::uint64_t rows = 100'000; rows < core::kMaxKeys; rows += rows / 3) {
    mvd_table_spec spec{};
    spec.rows = rows;
    spec.cols = 64;
    const std::size_t dense = core::Layout(core::checked_spec("", spec)).segment_bytes;
    spec.kind = MVD_KIND_KEYED;
    EXPECT_LE(core::Layout(core::checked_spec("", spec)).segment_bytes - dense, 32 * rows) << rows;
  }
}

TEST_F(Keyed, RefusesWhatItCannotDo) {
  EXPECT_TRUE(fails([&] { keyed(1ULL << 32); }, MVD_LIMIT, {"4294967295"}));
  EXPECT_TRUE(fails([&] { keyed(1, 20000); }, MVD_LIMIT, {"16384"}));
  EXPECT_TRUE(fails(
      [&] {
        session.ensure("t",
                       {.kind = Kind::keyed, .rows = 1, .cols = 1, .locking = Locking::hogwild});
      },
      MVD_INVALID, {"hogwild"}));
  const Table table = keyed(2);
  const Table dense = session.ensure("dense", {.rows = 2, .cols = 1});
  Floats two(2);
  Mask found(1);
  EXPECT_TRUE(fails([&] { table.get(two); }, MVD_INVALID, {"name the keys"}));
  EXPECT_TRUE(fails([&] { table.erase(Rows::all()); }, MVD_INVALID, {"name the keys"}));
  EXPECT_TRUE(fails([&] { (void)table.view<const float>(); }, MVD_INVALID, {"keyed"}));
  EXPECT_TRUE(fails([&] { table.find({1, 2}, two, found); }, MVD_INVALID, {"2 keys", "has 1"}));
  EXPECT_TRUE(fails([&] { session.open("t", Access::read).erase({1}); }, MVD_READ_ONLY));
  EXPECT_TRUE(fails([&] { dense.erase({1}); }, MVD_INVALID, {"not keyed"}));
  EXPECT_TRUE(fails([&] { (void)dense.keys(); }, MVD_INVALID, {"not keyed"}));
}

}  // namespace
}  // namespace mvd::test
