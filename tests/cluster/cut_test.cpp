// Checkpoints, state folders and followers hold one moment of all the shards, or none.
#include <csignal>
#include <numeric>
#include <regex>

#include "support/every_object.h"
#include "support/follower.h"
#include "support/shards.h"

namespace mvd::test {
namespace {

namespace fs = std::filesystem;

class Cuts : public WithShards {
 protected:
  // Each row is on another shard.
  static Table ensure_turns(const Session& session) {
    return session.ensure("turns", {.rows = 3, .cols = 256});
  }
  // So at any moment the rows are in falling order, and at most 1 apart.
  static std::function<void()> turn_taker(const std::string& address) {
    return [address] {
      const Table turns = ensure_turns(connect({.address = address, .job = "writer"}));
      const Floats ones(256, 1);
      for (std::int64_t row = 0;; row = (row + 1) % 3) turns.add({row}, ones);
    };
  }
  static float expect_one_moment(const Table& turns) {
    const Floats values = all_of(turns);
    const std::array rows = {values[0], values[256], values[512]};
    EXPECT_TRUE(std::ranges::is_sorted(rows, std::greater()) && rows[0] - rows[2] <= 1)
        << testing::PrintToString(rows);
    return rows[0];
  }

  void save_alone(std::size_t daemon) {
    const auto newest = [&] {
      std::string name;
      for (const auto& entry : fs::directory_iterator(state_of(daemon))) {
        if (fs::exists(entry.path() / "checkpoint.mvd"))
          name = std::max(name, entry.path().filename().string());
      }
      return name;
    };
    const std::string before = newest();
    daemons[daemon].child().signal(SIGUSR1);
    ASSERT_TRUE(eventually([&] { return newest() > before; }));
  }
  [[nodiscard]] Session fresh() const {
    return connect({.address = address_of(daemons), .job = "job " + std::to_string(++jobs_)});
  }
  [[nodiscard]] testing::AssertionResult is_refused() const {
    return fails([&] { ensure_turns(fresh()); }, MVD_STALE, {"ages", "restore the table"});
  }

 private:
  mutable int jobs_ = 0;
};

TEST_F(Cuts, ACheckpointIsOneMomentOfAllShards) {
  const std::string address = start(3);
  const Session session = fresh();
  ensure_turns(session);
  const Child writer(turn_taker(address));
  start_daemon();
  const Session witness = connect();
  float latest = 0;
  for (int moments = 0; moments < 20 && !HasFailure() && writer.running();) {
    checkpoint(session, path("saved"));
    restore(witness, path("saved"));
    const float turn = expect_one_moment(witness.open("turns"));
    moments += std::exchange(latest, turn) != turn ? 1 : 0;
  }
  EXPECT_TRUE(writer.running());
}

TEST_F(Cuts, ASaveStartsOverOnAllShardsIfOneDaemonIsReplacedDuringIt) {
  start(3);
  const Session session = fresh();
  session.ensure("w", {.rows = 6000, .cols = 256, .init = Init::constant(1)});
  for (std::size_t killed = 0; killed < 3; ++killed) {
    bool has_killed = false;
    const auto kill_once = [&](double done) {
      if (done > 0 && done < 1 && !std::exchange(has_killed, true)) daemons[killed].restart();
    };
    const std::string folder = path("saved" + std::to_string(killed));
    checkpoint(session, folder, {.progress = kill_once});
    EXPECT_TRUE(has_killed);
    restore(session, folder);
    EXPECT_EQ(sole_value(session.open("w")), 1);
  }
}

TEST_F(Cuts, AfterAPowerFailureAllComeBackAtOneCheckpoint) {
  const std::string address = start(3, "3600");
  std::optional<Child> writer(turn_taker(address));
  ASSERT_TRUE(eventually([&] { return all_of(ensure_turns(fresh()))[0] > 100; }));
  for (int saves = 0; saves < 3; ++saves) save_together();
  save_alone(2);  // which leaves its shard as it was
  writer.reset();
  reboot({0, 1, 2});
  EXPECT_GT(expect_one_moment(ensure_turns(fresh())), 100);
}

TEST_F(Cuts, TheFirstDaemonLeadsTheSavesByItsPeriod) {
  start(3, "0.05");
  const Table turns = ensure_turns(fresh());
  turns.add(Floats(768, 5));
  for (int saves = 0; saves < 2; ++saves) {
    const std::string before = newest_common();
    ASSERT_TRUE(eventually([&] { return newest_common() > before; }));
  }
  EXPECT_EQ(Json::parse(run_mvd({"stat", "--json", "--socket", path("d1")}).out)["save_failure"],
            Json());
}

TEST_F(Cuts, TheFirstDaemonsSuccessorGoesOnLeading) {
  start(3, "3600");
  const Table turns = ensure_turns(fresh());
  daemons[0].restart();
  turns.add(Floats(768, 5));
  save_together();
  reboot({0, 1, 2});
  EXPECT_EQ(sole_value(ensure_turns(fresh())), 5);
}

TEST_F(Cuts, ADaemonSavesItsOwnTablesAndSaysWhyNotItsShards) {
  start(2, "0.05");
  daemons.emplace_back(path("forgetful"), false);
  const Table turns = ensure_turns(fresh());
  connect({.address = path("d1")}).ensure("own", {.rows = 1, .cols = 1}).add(Floats{3});
  for (int saves = 0; saves < 2; ++saves) save_alone(1);
  const auto failure_of = [&](const std::string& address) {
    return Json::parse(run_mvd({"stat", "--json", "--socket", address}).out)["save_failure"].dump();
  };
  EXPECT_TRUE(
      eventually([&] { return failure_of(path("d1")).find("together") != std::string::npos; }));
  EXPECT_TRUE(eventually(
      [&] { return failure_of(daemons[0].address()).find("--state-dir") != std::string::npos; }));
  reboot({1});
  EXPECT_EQ(sole_value(connect({.address = path("d1")}).open("own")), 3);
}

TEST_F(Cuts, AShardOfAnotherAgeIsRefusedUntilAllGoBack) {
  start(3, "3600");
  {
    const Table turns = ensure_turns(fresh());
    turns.add(Floats(768, 1));
    save_together();
    turns.add(Floats(768, 1));
  }
  const std::string common = newest_common();
  // The second time, the others have gone on from the very checkpoint that it comes back with.
  for (int time = 0; time < 2; ++time) {
    reboot({2});
    EXPECT_TRUE(is_refused());
    for (int saves = 0; saves < 4; ++saves) save_alone(1);
    for (std::size_t daemon = 0; daemon < 3; ++daemon) {
      // Only the second has a socket that can be reached.
      if (daemon != 1) {
        reboot({static_cast<int>(daemon)});
        continue;
      }
      EXPECT_TRUE(
          ended(run_mvd({"restore", state_of(1) + "/" + common, "--socket", path("d1")}), 0));
    }
    const Table turns = ensure_turns(fresh());
    EXPECT_EQ(sole_value(turns), 1);
    turns.add(Floats(768, 1));
  }
}

TEST_F(Cuts, ADaemonThatHasSavedAllItHadRejoinsTheOthers) {
  start(3, "3600");
  ensure_turns(fresh()).add(Floats(768, 1));
  daemons[2].stop();
  daemons[2].restart();
  EXPECT_EQ(sole_value(fresh().open("turns", Access::read)), 1);
  ensure_turns(fresh()).add(Floats(768, 1));

  // Nobody has the table open, so a save of its own will do.
  save_alone(0);
  save_alone(1);
  reboot({1});
  EXPECT_EQ(sole_value(fresh().open("turns", Access::read)), 2);
  ensure_turns(fresh()).add(Floats(768, 1));
  reboot({1});
  EXPECT_TRUE(is_refused());
}

TEST_F(Cuts, TheLastSavesOfACleanStopStayOneCheckpoint) {
  start(3, "3600");
  ensure_turns(fresh()).add(Floats(768, 1));
  start(3, "3600");
  ensure_turns(fresh()).add(Floats(768, 1));
  reboot({0, 1, 2});
  EXPECT_EQ(sole_value(ensure_turns(fresh())), 1);
}

TEST_F(Cuts, AFollowerShowsOneMomentOfAllShardsThoughTheyAreKilled) {
  const std::string address = start(3);
  ensure_turns(fresh());
  const ListeningDaemon follower(socket(), true, {"--follow", address});
  const Session reader = connect({.address = socket()});
  for (std::size_t killed = 0; killed < 3; ++killed) {
    {
      const Child writer(turn_taker(address));
      for (int moments = 0; moments < 4; ++moments) {
        ASSERT_TRUE(catches_up(socket()));
        expect_one_moment(reader.open("turns", Access::pinned));
      }
    }
    daemons[killed].restart();
    ensure_turns(fresh()).set(Floats(768, 0));
    ASSERT_TRUE(catches_up(socket()));
  }
  EXPECT_EQ(sole_value(reader.open("turns")), 0);
  reboot({2});
  EXPECT_TRUE(eventually([&] {
    return report_of(socket())["follow_failure"].dump().find("lacks a shard") != std::string::npos;
  }));
  EXPECT_EQ(sole_value(reader.open("turns")), 0);
}

TEST_F(Cuts, AFollowerPutsEveryKindOfTableTogether) {
  const std::string address = start(3);
  const Session source = connect({.address = address, .job = "trainer"});
  const Group group = source.join({0, 1});
  create_every_object(source, group);
  const Table array =
      source.ensure("long array", {.kind = Kind::array, .rows = 100'003, .optimizer = {"adagrad"}});
  const Table keyed = source.ensure("few keys", {.kind = Kind::keyed, .rows = 300, .cols = 2});
  const ListeningDaemon follower(socket(), true, {"--follow", address, "--job", "trainer"});
  const Session copy = connect({.address = socket()});
  Floats values(array.rows());
  std::iota(values.begin(), values.end(), 1);
  for (std::uint64_t round = 0; round < 3; ++round) {
    array.step(values);
    keyed.erase(Rows::range(0, 1000));
    keyed.set(Rows::range(100 * round, 330), std::span(values).first(660));
    ASSERT_TRUE(catches_up(socket()));
    EXPECT_TRUE(all_of(copy.open("long array")) == all_of(array));
    EXPECT_THAT(copy.open("few keys").keys(), testing::UnorderedElementsAreArray(keyed.keys()));
  }
  // A keyed table has the room of all its shards there, and a job's table belongs to none.
  const auto contents_of = [&](const Session& session) {
    return std::regex_replace(describe_every_object(session, group),
                              std::regex("lifetime 1|lifetime 0|kind 2, [0-9]+"), "");
  };
  EXPECT_EQ(contents_of(copy), contents_of(source));
}

}  // namespace
}  // namespace mvd::test
