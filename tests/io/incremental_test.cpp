// Saves into a folder that has a checkpoint already.
#include <csignal>
#include <fstream>
#include <map>
#include <numeric>
#include <random>

#include "support/every_object.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

namespace fs = std::filesystem;

class Increments : public WithDaemon {
 protected:
  // Returns the bytes that it wrote.
  std::uint64_t save() {
    checkpoint(session, path("c"));
    return fs::file_size(path("c/checkpoint.mvd"));
  }

  [[nodiscard]] std::vector<fs::path> files() const {
    std::vector<fs::path> all(fs::directory_iterator(path("c")), {});
    std::ranges::sort(all);
    return all;
  }
  [[nodiscard]] std::uint64_t folder_bytes() const {
    std::uint64_t bytes = 0;
    for (const fs::path& file : files()) bytes += fs::file_size(file);
    return bytes;
  }

  // Under another name, so that the next save still builds on this one.
  Table saved(const std::string& name) {
    restore(session, path("c"), {.names = {"saved"}, .saved_names = {name}});
    return session.open("saved");
  }

  // Keys, values and the optimizer's state.
  static std::pair<std::vector<std::uint64_t>, Floats> contents(const Table& table) {
    const bool is_keyed = table.spec().kind == Kind::keyed;
    std::vector<std::uint64_t> keys = is_keyed ? table.keys() : std::vector<std::uint64_t>();
    std::ranges::sort(keys);
    const Rows rows = is_keyed ? Rows(keys) : Rows::all();
    const std::size_t count = (is_keyed ? keys.size() : table.rows()) * table.cols();
    Floats values(2 * count);
    table.get(rows, std::span(values).first(count));
    table.get_state("m", rows, std::span(values).last(count));
    return {keys, values};
  }

  std::vector<std::int64_t> some_ids(std::size_t count, std::uint64_t rows) {
    std::vector<std::int64_t> ids(count);
    std::ranges::generate(ids, [&] { return random_() % rows; });
    return ids;
  }

  std::mt19937 random_{7};  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
};

TEST_F(Increments, AfterOneRowInAHundredChangesLittleIsWritten) {
  for (const Kind kind : {Kind::matrix, Kind::keyed}) {
    const Table table =
        session.ensure("t", {.kind = kind, .rows = 30'000, .cols = 64, .optimizer = {"adam"}});
    table.step(Rows::range(0, 30'000), Floats(30'000UL * 64, 1));
    const std::uint64_t whole = save();
    EXPECT_LT(save(), 2000);
    table.step(some_ids(300, 30'000), Floats(300UL * 64, 2));
    EXPECT_LT(save(), whole / 80);
    EXPECT_TRUE(contents(saved("t")) == contents(table));
    for (const char* name : {"t", "saved"}) session.remove(name);
  }
}

TEST_F(Increments, EveryKindOfWriteIsInTheNextSave) {
  const Optimizer adam = {"adam"};
  const std::vector<TableSpec> specs = {
      {.rows = 4001, .cols = 3, .optimizer = adam},
      {.rows = 2000, .cols = 64, .optimizer = adam},
      {.rows = 12, .cols = 16'500, .optimizer = adam},
      {.kind = Kind::array, .rows = 300'001, .optimizer = adam},
      {.rows = 2000, .cols = 33, .type = Type::bf16, .optimizer = adam},
      {.rows = 2000, .cols = 20, .optimizer = adam, .locking = Locking::hogwild},
      {.kind = Kind::keyed, .rows = 2000, .cols = 16, .optimizer = adam},
      {.kind = Kind::keyed, .cols = 16, .optimizer = adam, .admit_after = 2},
      {.kind = Kind::keyed, .cols = 16, .optimizer = adam, .evict = Evict{.max_keys = 900}}};
  for (const TableSpec& spec : specs) {
    const Table table = session.ensure("t", spec);
    const std::uint64_t rows = spec.rows > 0 ? spec.rows : 2000;
    const Floats ones(std::max<std::uint64_t>(rows, 300) * table.cols(), 1);
    const auto values_for = [&](std::size_t count) {
      return std::span(ones).first(count * table.cols());
    };
    const auto few = [&] { return some_ids(rows > 100 ? 3 : 1, rows); };
    const auto on_few = [&](const auto& write) {
      return [&, write] {
        const std::vector<std::int64_t> ids = few();
        write(ids, values_for(ids.size()));
      };
    };
    const std::vector<std::function<void()>> writes = {
        on_few([&](const auto& ids, auto values) { table.add(ids, values); }),
        on_few([&](const auto& ids, auto values) { table.step(ids, values); }),
        on_few([&](const auto& ids, auto values) { table.set(ids, values); }),
        on_few([&](const auto& ids, auto values) { table.set_state("m", ids, values); }),
        [&] { table.reset_state(few()); },
        [&] { update_rows(table, "add", few(), {3}); },
        [&] { table.add(some_ids(1, rows), values_for(1)); },
        [&] { table.add(Rows::range(rows / 2, 2), values_for(2)); },
        [&] { table.step(Rows::range(rows - 1, 1), values_for(1)); },
        [&] { table.add(std::vector<std::int64_t>(300, few()[0]), values_for(300)); },
        [&] { spec.kind == Kind::keyed ? void(table.erase(some_ids(20, rows))) : void(); }};
    for (int twice = 0; twice < 2; ++twice) table.step(Rows::range(0, rows), values_for(rows));
    const std::uint64_t whole = save();
    std::size_t small_saves = 0;
    for (const std::function<void()>& write : writes) {
      write();
      small_saves += save() < whole / 4 ? 1 : 0;
      ASSERT_TRUE(contents(saved("t")) == contents(table))
          << &spec - specs.data() << " " << &write - writes.data();
      session.remove("saved");
    }
    EXPECT_GT(small_saves, writes.size() / 2) << &spec - specs.data();
    session.remove("t");
  }
}

TEST_F(Increments, StringKeysThatTakeEachOthersRowsAgreeWithAMap) {
  const Table table =
      session.ensure("t", {.kind = Kind::keyed, .cols = 64, .key_type = KeyType::string});
  std::map<std::string, float> model;
  const auto name_of = [](std::int64_t id) {
    return std::string(id % 70, 'x') + std::to_string(id);
  };
  for (int round = 0; round < 12; ++round) {
    for (const std::int64_t id : some_ids(round == 0 ? 400 : 30, 200)) {
      const Words key = {name_of(id)};
      if (random_() % 3 == 0) {
        table.erase(key);
        model.erase(key[0]);
      } else {
        table.add(key, Floats(64, 1));
        ++model[key[0]];
      }
    }
    save();
    const Table again = saved("t");
    std::map<std::string, float> found;
    for (const std::string& key : again.keys<std::string>()) {
      Floats row(64);
      again.get(Words{key}, row);
      found[key] = row[63];
    }
    ASSERT_EQ(found, model) << round;
    session.remove("saved");
  }
}

TEST_F(Increments, TheFolderStaysWithinAboutTwiceTheModel) {
  const Table large = session.ensure("large", {.rows = 4000, .cols = 64, .optimizer = {"adam"}});
  const Table busy = session.ensure("busy", {.rows = 1000, .cols = 64});
  const std::uint64_t whole = save();
  std::uint64_t written = 0;
  for (int round = 0; round < 30; ++round) {
    large.step(some_ids(200, 4000), Floats(200UL * 64, 1));
    busy.add(Floats(1000UL * 64, 1));
    written += save();
    ASSERT_LT(folder_bytes(), 2.1 * static_cast<double>(whole)) << round;
  }
  EXPECT_LT(written, 30 * whole / 3);
  EXPECT_TRUE(contents(saved("large")) == contents(large));
}

TEST_F(Increments, ObjectsThatAreReplacedResizedOrRemovedAreNotTakenForTheOldOnes) {
  const Group group = session.join();
  create_every_object(session, group);
  session.ensure("t", {.rows = 1000, .cols = 64, .init = Init::constant(1)});
  session.ensure("gone", {.rows = 1, .cols = 1});
  const auto save_all = [&] { ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0)); };
  save_all();
  session.publish("t", {.rows = 1000, .cols = 64}, Rows::all(), Floats(64'000, 2),
                  {.replace = true});
  session.remove("gone");
  save_all();
  session.resize("t", 2000);
  save_all();
  const std::string before = describe_every_object(session, group);
  start_daemon();
  const Session fresh = connect({.job = "another"});
  restore(fresh, path("c"));
  EXPECT_EQ(describe_every_object(fresh, fresh.join()), before);
  EXPECT_EQ(fresh.open("t").rows(), 2000);
  EXPECT_EQ(reduce_rows(fresh.open("t"), "sum", Rows::range(0, 1000)), 128'000);
  EXPECT_TRUE(fails([&] { std::ignore = fresh.open("gone"); }, MVD_NOT_FOUND));
}

TEST_F(Increments, AnObjectThatGoesDuringAJobsSaveIsKeptAsItWas) {
  const Table large = session.ensure("large", {.rows = 40'000, .cols = 64});
  session.ensure("gone", {.rows = 1, .cols = 1, .init = Init::constant(3)});
  save();
  update_rows(large, "add", Rows::all(), {1});
  checkpoint(session, path("c"), {.progress = [&, is_first = true](double) mutable {
               if (std::exchange(is_first, false)) connect().remove("gone");
             }});
  EXPECT_THAT(all_of(saved("gone")), ElementsAre(3));
}

TEST_F(Increments, ASaveIntoOneOfVersion1KeepsItsObjects) {
  fs::copy(MVD_TEST_SOURCES "/io/version-1", path("c"));
  session.ensure("extra", {.rows = 1, .cols = 1});
  for (int save = 0; save < 2; ++save) checkpoint(session, path("c"), {.names = {"extra"}});
  EXPECT_THAT(run_mvd({"verify", path("c")}).out, AllOf(HasSubstr("format 2"), HasSubstr("extra")));
  session.remove("extra");
  restore(session, path("c"));
  EXPECT_EQ(describe_every_object(session, session.join()), read_file("c/contents.txt"));
}

using Pieces = Increments;

TEST_F(Pieces, AWriteThroughAViewIsNotMissed) {
  const Table table = session.ensure("t", {.rows = 4000, .cols = 64, .locking = Locking::hogwild});
  const auto view = table.view<float>();
  const std::uint64_t whole = save();
  for (const float value : {1.0F, 0.0F}) {
    view.data()[77'777] = value;
    EXPECT_LT(save(), whole / 100);
    EXPECT_EQ(reduce_rows(saved("t"), "sum"), value);
    session.remove("saved");
  }
}

TEST_F(Pieces, OneThatIsDamagedOrMissingIsNamedAndTheNextSaveDoesWithout) {
  const Table table = session.ensure("t", {.rows = 1000, .cols = 64});
  const std::vector<std::function<void(const fs::path&)>> harms = {
      [](const fs::path& piece) { std::fstream(piece).seekp(5000) << 'x'; },
      [](const fs::path& piece) { std::fstream(piece).seekp(8) << 'x'; },
      [](const fs::path& piece) { fs::resize_file(piece, 5000); },
      [](const fs::path& piece) { fs::remove(piece); }};
  save();
  for (const auto& harm : harms) {
    table.add({5}, Floats(64, 1));
    save();
    ASSERT_EQ(files().size(), 2);
    EXPECT_TRUE(ended(run_mvd({"verify", path("c")}), 0));
    const fs::path piece = files().back();
    harm(piece);
    EXPECT_TRUE(fails([&] { restore(session, path("c")); }, MVD_BAD_FILE, {piece}));
    EXPECT_TRUE(ended(run_mvd({"verify", path("c")}), 1, {piece}));
    save();
    EXPECT_EQ(all_of(saved("t")), all_of(table));
    session.remove("saved");
  }
}

TEST_F(Pieces, ASaveThatIsKilledLosesNoChangeForTheNext) {
  const Table table = session.ensure("t", {.rows = 1000, .cols = 64});
  save();
  for (const double moment : {0.0, 1.0}) {
    const Floats before = all_of(table);
    table.add(some_ids(1, 1000), Floats(64, 1));
    const auto die = [&](double done) {
      if (done >= moment) raise(SIGKILL);
    };
    EXPECT_EQ(Child([&] { checkpoint(session, path("c"), {.progress = die}); }).wait(),
              128 + SIGKILL);
    EXPECT_EQ(all_of(saved("t")), before);
    save();
    EXPECT_EQ(all_of(saved("t")), all_of(table));
    session.remove("saved");
  }
}

TEST_F(Pieces, WhatIsWrittenWhileNoDaemonRunsIsSaved) {
  const Table table = session.ensure("t", {.rows = 1000, .cols = 64});
  save();
  daemon().kill();
  table.add({5}, Floats(64, 1));
  start_daemon();
  save();
  EXPECT_EQ(all_of(saved("t")), all_of(table));
}

TEST_F(Pieces, AStateFoldersCheckpointsShareThemAndEachStandsAlone) {
  start_daemon({"--state-dir", path("state"), "--keep", "2"});
  const Table table = connect().ensure("t", {.rows = 4000, .cols = 64});
  for (int number = 1; number <= 4; ++number) {
    table.add({number}, Floats(64, 1));
    daemon().signal(SIGUSR1);
    const std::string file = path("state/00000" + std::to_string(number) + "/checkpoint.mvd");
    ASSERT_TRUE(eventually([&] { return fs::exists(file); }));
    EXPECT_EQ(fs::file_size(file) < 10'000, number > 1);
  }
  ASSERT_TRUE(eventually([&] { return !fs::exists(path("state/000002")); }));
  lose_daemon();
  EXPECT_EQ(Json::parse(run_mvd({"verify", path("state"), "--json"}).out).size(), 2);
  fs::remove_all(path("state/000003"));
  start_daemon({"--state-dir", path("state")});
  EXPECT_EQ(stat("t")["sum"], 4 * 64);
}

}  // namespace
}  // namespace mvd::test
