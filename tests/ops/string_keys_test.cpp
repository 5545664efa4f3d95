// Tables whose keys are strings.
#include <fmt/format.h>

#include <map>
#include <numeric>
#include <random>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Names = std::vector<std::string>;

// Found by search: these have the same 64-bit hash.
const Names kTwins = {"lbndfbmecobnnbol", "jdacbomhaikneknc"};

class StringKeys : public WithDaemon {
 protected:
  Table strings(TableSpec spec = {.cols = 1}, const std::string& name = "t") {
    spec.kind = Kind::keyed;
    spec.key_type = KeyType::string;
    return session.ensure(name, spec);
  }
  static Floats values_of(const Table& table, const Rows& keys) {
    Floats values(keys.handle().count * table.cols());
    table.get(keys, values);
    return values;
  }
  // Around each size at which a string takes another cell, and alike but for their ends.
  static Names awkward(std::size_t count) {
    Names keys = {"", std::string(1, '\0'), std::string("a\0b", 3), "a", "é", "e\u0301", "日本語"};
    keys.insert(keys.end(), kTwins.begin(), kTwins.end());
    keys.emplace_back(core::kMaxKeyBytes, 'x');
    while (keys.size() < count)
      keys.push_back(std::string(keys.size() % 120, 'p') + std::to_string(keys.size()));
    return keys;
  }
  static Floats counting(std::size_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 1);
    return values;
  }
};

TEST_F(StringKeys, AgreeWithAMapThroughASeededHistory) {
  const Names universe = awkward(15'000);
  for (const std::uint64_t rows : {0, 15'000}) {
    const Table table = strings({.rows = rows, .cols = 1}, std::to_string(rows));
    std::map<std::string, float> model;
    std::mt19937 random(3);
    for (int round = 0; round < 18; ++round) {
      Names keys(1 + random() % 6000);
      for (std::string& key : keys)
        key = universe[random() % (random() % 50 == 0 ? 10 : universe.size())];
      const Floats values = counting(keys.size());
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (round % 3 == 0) model[keys[i]] = values[i];
        if (round % 3 == 1) model[keys[i]] += values[i];
        if (round % 6 == 2) model.erase(keys[i]);
      }
      if (round % 3 == 0) table.set(keys, values);
      if (round % 3 == 1) table.add(keys, values);
      if (round % 6 == 2) table.erase(keys);
      if (round % 6 != 5) continue;
      Floats expected;
      for (const std::string& key : universe)
        expected.push_back(model.contains(key) ? model[key] : 0);
      ASSERT_TRUE(values_of(table, universe) == expected);
      ASSERT_TRUE(std::ranges::equal(table.keys<std::string>(), model, {}, {},
                                     &decltype(model)::value_type::first));
    }
  }
}

TEST_F(StringKeys, TwoWithOneHashNeverShareARow) {
  ASSERT_EQ(core::StringKey::checked(kTwins[0], 0).hash,
            core::StringKey::checked(kTwins[1], 0).hash);
  const Table table = strings({.cols = 1, .optimizer = {"sgd", {{"lr", 1}}}});
  table.set({kTwins[0]}, Floats{5});
  EXPECT_THAT(values_of(table, kTwins), ElementsAre(5, 0));
  EXPECT_EQ(table.erase({kTwins[1]}), 0);
  table.step({kTwins[1], kTwins[0], kTwins[1]}, Floats{1, 2, 4});
  EXPECT_THAT(values_of(table, kTwins), ElementsAre(3, -5));
  Floats pooled(2);
  pool(table, {.ids = kTwins, .offsets = {0, 1, 2}, .padding_string = Rows{kTwins[0]}}, pooled);
  EXPECT_THAT(pooled, ElementsAre(0, -5));
  checkpoint(session, path("saved"));
  EXPECT_EQ(table.erase({kTwins[0]}), 1);
  EXPECT_THAT(values_of(table, kTwins), ElementsAre(0, -5));
  restore(session, path("saved"));
  EXPECT_THAT(values_of(table.latest(), kTwins), ElementsAre(3, -5));
}

TEST_F(StringKeys, TrainAsIntegerKeysDo) {
  const Names names = awkward(40);
  const TableSpec spec = {
      .kind = Kind::keyed, .cols = 3, .init = Init::constant(1), .optimizer = {"adam"}};
  const std::array ids = {4, 9, 4, 0, 7, 8, 39, 4};
  Names keys;
  for (const int id : ids) keys.push_back(names[id]);
  const auto train = [](const Table& table, const Rows& rows) {
    const std::array offsets = {0, 3, 3, 8};
    table.step(rows, counting(24));
    pool_step(table, {rows, offsets, Pooling::mean}, counting(9));
    const std::vector<Feature> twice = {{table, {rows, offsets}}, {table, {rows, offsets}}};
    pool_step(twice, counting(18));
    const Floats added = counting(24);
    table.add_async(rows, added).wait();
    update_rows(table, "mul", rows, {0.5});
    update_rows(table, "add", rows, {rows, rows});
    transform_rows<float>(table, rows, [](auto, auto, std::span<float> row) { row[0] += 1; });
    Floats all = values_of(table, rows);
    all.resize(24 + 24 + 9 + 8);
    table.get_state("v", rows, std::span(all).subspan(24, 24));
    pool(table, {rows, offsets, Pooling::max}, std::span(all).subspan(48, 9));
    get_columns(table, rows, {1}, std::span(all).last(8));
    all.push_back(static_cast<float>(reduce_rows(table, "amax")));
    return all;
  };
  EXPECT_THAT(
      train(strings(spec), keys),
      testing::Pointwise(testing::FloatNear(1e-3F), train(session.ensure("numbers", spec), ids)));
}

TEST_F(StringKeys, RanksStepEachOnceForTheirMean) {
  const Table table = strings({.cols = 1, .optimizer = {"sgd", {{"lr", 1}}}});
  in_processes(2, [&](int rank) {
    const Session own = connect({.job = "job"});
    const Names keys = {"both", kTwins[rank], std::string(99, 'x')};
    const std::vector<Feature> one = {{own.open("t"), {keys, {0, 3 - rank, 3}}}};
    pool_step(own.join({rank, 2}), one, Floats{2.0F + 4.0F * static_cast<float>(rank), 10});
  });
  EXPECT_THAT(values_of(table, Names{"both", kTwins[0], kTwins[1], std::string(99, 'x')}),
              ElementsAre(-4, -1, -3, -6));
}

TEST_F(StringKeys, ComeBackWithTheirRowsFromSearchesVisitsAndFiles) {
  const Table table = strings({.cols = 2, .init = Init::normal(0, 1, 5)});
  Names keys = awkward(300);
  table.set(keys, counting(600));
  const Floats query = {1, 0};
  Floats scores(2);
  EXPECT_THAT(top_k_strings(table, row_major(query, 1, 2), row_major(scores, 1, 2)),
              ElementsAre(keys[299], keys[298]));
  const auto check_block = [&](const RowBlock<float>& block) {
    for (std::size_t i = 0; i < block.size(); ++i)
      EXPECT_EQ(keys[static_cast<std::size_t>(block[i][0]) / 2], string_of(block.ids[i]));
    return block.size();
  };
  EXPECT_EQ(map_reduce<float>(table, Rows::all(), std::size_t{0}, check_block, std::plus()), 300);

  const FileOptions beside = {.keys = path("keys.npy")};
  EXPECT_TRUE(fails([&] { save(session, "t", path("t.npy"), beside); }, MVD_INVALID, {"NUL"}));
  save(session, "t", path("t.safetensors"));
  load(session, "whole", path("t.safetensors"));
  keys.emplace_back("absent");
  EXPECT_EQ(values_of(session.open("whole"), keys), values_of(table, keys));
  table.erase({keys[1], keys[9]});
  save(session, "t", path("t.npy"), beside);
  load(session, "apart", path("t.npy"), beside);
  EXPECT_EQ(values_of(session.open("apart"), keys), values_of(table, keys));
  EXPECT_EQ(session.open("apart").keys<std::string>(), table.keys<std::string>());
}

TEST_F(StringKeys, AnAsynchronousCallCopiesThem) {
  const Table table = strings();
  const Floats ones(1, 1);
  std::vector<Request> requests;
  for (int i = 0; i < 50; ++i) {
    Names keys = {std::string(40, 'k')};
    requests.push_back(table.add_async(keys, ones));
    std::ranges::fill(keys[0], '?');
  }
  requests.back().wait();
  EXPECT_THAT(values_of(table, {std::string(40, 'k')}), ElementsAre(50));
}

TEST_F(StringKeys, EndlessChurnTakesNoMoreMemory) {
  const Table table = strings({.cols = 1, .evict = Evict{900}});
  Json bytes;
  for (int round = 0; round < 60; ++round) {
    Names keys;
    while (keys.size() < 600)
      keys.push_back(fmt::format("{}/{:{}}", round, keys.size(), keys.size() + 1));
    table.set(keys, counting(600));
    if (round == 15) bytes = stat("t")["bytes"];
    const Names kept = table.keys<std::string>();
    const Floats values = values_of(table, kept);
    for (std::size_t i = 0; i < kept.size(); ++i)
      ASSERT_EQ(values[i], std::stof(kept[i].substr(kept[i].find('/') + 1)) + 1);
  }
  EXPECT_EQ(table.key_count(), 900);
  EXPECT_LE(stat("t")["bytes"].get<double>(), 1.2 * bytes.get<double>());
}

TEST_F(StringKeys, WhatIsNoKeyIsRefusedWithNothingChanged) {
  const Table table = strings({.cols = 1, .optimizer = {"sgd"}});
  const Table numbers = session.ensure("n", {.kind = Kind::keyed, .cols = 1});
  Floats two(2);
  EXPECT_TRUE(fails(
      [&] {
        table.add({"a", "caf\xe9"}, two);
      },
      MVD_INVALID, {"position 1", "UTF-8"}));
  EXPECT_TRUE(fails(
      [&] {
        table.add(Names{"a", std::string(65'536, 'x')}, two);
      },
      MVD_LIMIT, {"65535"}));
  const std::vector<std::function<void()>> with_integers = {
      [&] {
        table.add({1, 2}, two);
      },
      [&] { table.get({1}, std::span(two).first(1)); },
      [&] { table.erase(Rows::range(0, 9)); },
      [&] { table.admit({1}); },
      [&] { table.reset_state({1}); },
      [&] {
        pool_step(table, {{1, 2}, {0, 1, 2}}, two);
      },
      [&] {
        pool(table, {.ids = {"a"}, .offsets = {0, 1, 1}, .padding = 0}, two);
      },
      [&] { reduce_rows(table, "dot", {"a"}, {1}); },
      [&] { update_rows(table, "copy", {"a"}, {{1}}); },
      [&] { static_cast<void>(table.keys()); },
      [&] {
        numbers.add({"a", "b"}, two);
      },
      [&] {
        pool(numbers, {{"a"}, {0, 1, 1}}, two);
      },
      [&] { static_cast<void>(numbers.keys<std::string>()); },
      [&] { session.ensure("m", {.rows = 1, .cols = 1, .key_type = KeyType::string}); }};
  for (const auto& call : with_integers)
    EXPECT_TRUE(fails(call, MVD_INVALID, {"string"})) << &call - with_integers.data();
  EXPECT_TRUE(fails([&] { update_rows(table, "diag", {"a"}, {1}); }, MVD_INVALID));
  EXPECT_TRUE(
      fails([&] { session.ensure("t", {.kind = Kind::keyed, .cols = 1, .optimizer = {"sgd"}}); },
            MVD_MISMATCH, {"string keys"}));
  EXPECT_EQ(table.key_count() + numbers.key_count(), 0);
}

TEST_F(StringKeys, IntegersKeepTheirSignInstead) {
  const TableSpec spec = {.kind = Kind::keyed, .cols = 1};
  session.ensure("signed", spec).set({5, -17}, Floats{1, 2});
  session.ensure("large", spec).set({5}, Floats{1});
  session.open("large").set(std::array{UINT64_MAX}, Floats{2});
  checkpoint(session, path("saved"));
  restore(session, path("saved"));
  for (const std::string name : {"signed", "large"}) {
    const FileOptions beside = {.keys = path("keys.npy")};
    save(session, name, path("t.npy"), beside);
    save(session, name, path("t.safetensors"));
    load(session, "apart", path("t.npy"), beside, {.replace = true});
    load(session, "whole", path("t.safetensors"), {}, {.replace = true});
    for (const Table& table : {session.open(name), session.open("apart"), session.open("whole")}) {
      EXPECT_EQ(table.has_signed_keys(), name == "signed");
      EXPECT_THAT(table.keys<std::int64_t>(),
                  testing::UnorderedElementsAre(5, name == "signed" ? -17 : -1));
    }
  }
}

// These look at one daemon's memory.
using StringKeysInMemory = StringKeys;

TEST_F(StringKeysInMemory, TextThatDoesNotFitFailsWholeOrEvicts) {
  start_daemon({"--memory", "4M"});
  session = connect();
  int made = 0;
  const auto put = [&](const Table& table) {
    Names keys(10);
    for (std::string& key : keys) key = fmt::format("{:5000}", made++);
    table.set(keys, counting(10));
    EXPECT_EQ(values_of(table, keys), counting(10));
  };
  const Table evicting = strings({.cols = 1, .evict = Evict()}, "evicting");
  while (made < 100) put(evicting);
  const Table table = strings();
  EXPECT_TRUE(fails(
      [&] {
        for (;;) put(table);
      },
      MVD_NO_MEMORY, {"--memory"}));
  EXPECT_EQ(table.key_count(), made - 110);
  for (int round = 0; round < 50; ++round) put(evicting);
  EXPECT_GT(stat("evicting")["evictions"], 0);
}

TEST_F(StringKeysInMemory, OutliveTheirDaemon) {
  const Table table = strings({.rows = 5000, .cols = 1, .admit_after = 2});
  const Names keys = awkward(5000);
  table.set(keys, counting(5000));
  table.admit(std::span(keys).first(100));
  const Json memory = stat()["memory_used"];
  daemon().kill();
  start_daemon();
  EXPECT_EQ(stat()["memory_used"], memory);
  table.set(keys, counting(5000));
  EXPECT_EQ(values_of(session.open("t"), keys), counting(5000));
}

}  // namespace
}  // namespace mvd::test
