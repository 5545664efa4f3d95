#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <set>

#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class StateFolder : public Sandbox {
 protected:
  void serve(Words flags = {}, const std::function<void()>& prepare = nullptr) {
    flags.insert(flags.begin(), {"--state-dir", path("state")});
    start_daemon(flags, prepare);
  }
  static Table counter() {
    return connect().ensure("t", {.rows = 1, .cols = 1000, .type = Type::i64});
  }
  static std::int64_t count() { return all_of<std::int64_t>(counter())[0]; }
  void count_and_stop() {
    update_rows(counter(), "add", {0}, {1});
    ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  }
  [[nodiscard]] std::set<std::string> folders() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path("state")))
      names.insert(entry.path().filename());
    names.erase(".lock");
    return names;
  }
};

TEST_F(StateFolder, ACleanStopLosesNoAcknowledgedAddAndNoSnapshot) {
  const Shared<std::atomic<std::int64_t>> acknowledged;
  for (const int signal : {SIGTERM, SIGINT, SIGTERM}) {
    serve({"--keep", "2"});
    const std::int64_t before = count();
    EXPECT_THAT(before - acknowledged->exchange(before), testing::AnyOf(0, 1));
    Child worker([&] {
      const Session session = connect({.job = "job"});
      const Group group = session.join();
      EXPECT_EQ(group.load_snapshot().version, before > 0 ? 7 : 0);
      group.save_snapshot({7});
      const Table table = counter();
      const std::vector<std::int64_t> ones(1000, 1);
      EXPECT_TRUE(fails(
          [&] {
            for (;; ++*acknowledged) table.add(ones);
          },
          MVD_STALE));
    });
    ASSERT_TRUE(eventually([&] { return *acknowledged > before + 100; }));
    daemon().signal(signal);
    EXPECT_EQ(daemon().wait(), 0);
    EXPECT_EQ(worker.wait(), 0);
  }
  EXPECT_THAT(folders(), ElementsAre("000002", "000003"));
  serve();
  EXPECT_THAT(all_of<std::int64_t>(counter()),
              Each(testing::AnyOf(*acknowledged + 0, *acknowledged + 1)));
}

TEST_F(StateFolder, WithItsMemoryGoneItRestoresItsLatestSaveAndSaysHowOld) {
  serve({"--checkpoint-every", "20ms"});
  const Table table = counter();
  update_rows(table, "add", {0}, {5});
  const std::size_t newest = folders().empty() ? 0 : std::stoul(*folders().rbegin());
  ASSERT_TRUE(eventually(
      [&] { return !folders().empty() && std::stoul(*folders().rbegin()) > newest + 5; }));
  lose_daemon();
  EXPECT_LE(folders().size(), 5);
  for (const std::string& folder : folders()) {
    std::error_code unfinished;
    std::filesystem::last_write_time(path("state/" + folder + "/checkpoint.mvd"),
                                     std::filesystem::file_time_type::clock::now() - 10min,
                                     unfinished);
  }
  serve();
  EXPECT_THAT(daemon_log(), HasSubstr("which is 10 min old"));
  EXPECT_EQ(count(), 5);
  EXPECT_TRUE(fails([&] { all_of<std::int64_t>(table); }, MVD_STALE));
}

TEST_F(StateFolder, OnlyDamageSendsItBackToAnOlderCheckpoint) {
  for (int run = 0; run < 2; ++run) {
    serve();
    count_and_stop();
  }
  const auto refusal = [&](const Words& more = {}) {
    Words words = {"serve", "--state-dir", path("state")};
    words.insert(words.end(), more.begin(), more.end());
    return run_mvd(words);
  };
  EXPECT_TRUE(ended(refusal({"--memory", "1K"}), 1, {"--memory"}));
  const std::string whole = read_file("state/000002/checkpoint.mvd");
  write_file("state/000002/checkpoint.mvd", std::string(whole).replace(8, 1, "\3"));
  EXPECT_TRUE(ended(refusal(), 1, {"version 3"}));

  write_file("state/000002/checkpoint.mvd", whole.substr(0, 5000));
  serve();
  EXPECT_EQ(count(), 1);
  EXPECT_THAT(folders(), ElementsAre("000001", testing::StartsWith("000002.damaged")));
  EXPECT_TRUE(ended(refusal({"--socket", path("other")}), 5, {"another daemon keeps its state"}));
  lose_daemon();
  write_file("state/000001/checkpoint.mvd", "");
  EXPECT_TRUE(ended(refusal(), 1, {"truncated"}));
  EXPECT_THAT(files_in_shm(), IsEmpty());
}

TEST_F(StateFolder, AWriteThatEndsAfterTheLastSaveDoesNotSucceed) {
  serve();
  const Table table = connect().ensure("h", {.rows = 1, .cols = 64, .locking = Locking::hogwild});
  Child writer([&] {
    const auto stop_daemon = [] { EXPECT_TRUE(ended(run_mvd({"stop"}), 0)); };
    EXPECT_TRUE(fails([&] { add_with_pause(table, 0, stop_daemon); }, MVD_STALE));
  });
  EXPECT_EQ(writer.wait(), 0);
  EXPECT_EQ(daemon().wait(), 0);
}

TEST_F(StateFolder, ANamedJobsObjectsLastUntilItSucceeds) {
  serve();
  // Its program says when the job has begun, and ends with the status that it is then given.
  const auto run_job = [&](const std::string& status, std::uint64_t version) {
    Program job({built("mvd"), "run", "--job", "train", "--", "sh", "-c",
                 R"(echo begun; until [ -s "$0" ]; do sleep 0.01; done; exit $(cat "$0"))",
                 write_file("status", "")});
    ASSERT_TRUE(eventually([&] { return !job.out().empty(); }));
    in_processes(1, [&](int /*rank*/) {
      const Group group = connect({.job = "train"}).join();
      EXPECT_EQ(group.load_snapshot().version, version);
      group.save_snapshot({version + 1});
    });
    EXPECT_TRUE(ended(run_mvd({"run", "--job", "train", "--", "true"}), 0));
    write_file("status", status);
    EXPECT_EQ(job.finish().status, std::stoi(status));
  };
  run_job("1", 0);
  run_job("1", 1);
  ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  serve();
  EXPECT_EQ(run_mvd({"run", "--job", "train", "--", "./mistyped"}).status, 127);
  run_job("0", 2);
  EXPECT_TRUE(eventually([] { return stat()["objects"] == 0; }));
  for (const char* command : {"checkpoint", "restore"}) {
    counter();
    EXPECT_TRUE(ended(run_mvd({command, path("state")}), 2, {"is a state folder"}));
  }
}

TEST_F(StateFolder, AJobOfAnotherLauncherGoesOnOnce) {
  const auto version_found = [](const Session& session) {
    return session.join().load_snapshot().version;
  };
  serve();
  {
    const Session interrupted = connect({.job = "reused"});
    interrupted.join().save_snapshot({7});
    ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  }
  serve();
  EXPECT_EQ(version_found(connect({.job = "reused"})), 7);
  ASSERT_TRUE(eventually([] { return stat()["objects"] == 0; }));
  EXPECT_EQ(version_found(connect({.job = "reused"})), 0);
}

TEST_F(StateFolder, ADaemonThatCannotSaveDoesNotStop) {
  serve();
  const Table table = counter();
  for (const char* obstacle : {"state/000001", "state"}) {
    std::filesystem::remove_all(path(obstacle));
    write_file(obstacle, "in the way");
    EXPECT_TRUE(ended(run_mvd({"stop"}), 1, {"goes on", "last checkpoint failed"}));
    EXPECT_TRUE(stat()["save_failure"].is_string());
    update_rows(table, "add", {0}, {5});
    std::filesystem::remove(path(obstacle));
  }
  count_and_stop();
  serve();
  EXPECT_EQ(count(), 11);
}

TEST_F(StateFolder, AFolderThatWasRemovedIsMadeAndClaimedAgain) {
  serve({"--checkpoint-every", "20ms"});
  std::filesystem::rename(path("state"), path("moved"));
  ASSERT_TRUE(
      eventually([&] { return std::filesystem::exists(path("state")) && folders().size() > 1; }));
  EXPECT_TRUE(ended(run_mvd({"serve", "--socket", path("other"), "--state-dir", path("state")}), 5,
                    {"another daemon keeps"}));
}

TEST_F(StateFolder, AStrayCheckpointInItDoesNotHideANewerOne) {
  serve();
  counter();
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("state")}), 0));
  count_and_stop();
  serve();
  EXPECT_EQ(count(), 1);
}

TEST_F(StateFolder, ItDoesNotStartEmptyBesideACheckpoint) {
  serve();
  count_and_stop();
  std::filesystem::rename(path("state/000001"), path("state/1"));
  EXPECT_TRUE(
      ended(run_mvd({"serve", "--state-dir", path("state")}), 2, {"state/1 ", "state/000001"}));
}

TEST_F(StateFolder, AKilledDaemonGoesOnFromItsMemoryAndNotFromTheOlderCheckpoint) {
  serve();
  count_and_stop();
  serve();
  update_rows(counter(), "add", {0}, {1000});
  daemon().kill();
  serve();
  EXPECT_EQ(count(), 1001);
  connect().remove("t");
  daemon().kill();
  serve();
  EXPECT_EQ(stat()["objects"], 0);
}

TEST_F(StateFolder, MemoryThatDidNotComeFromItNeverReplacesItsCheckpoints) {
  serve();
  count_and_stop();
  start_daemon();
  connect().ensure("other", {.rows = 1, .cols = 1}).add(Floats{1});
  daemon().kill();
  EXPECT_TRUE(ended(run_mvd({"serve", "--state-dir", path("state")}), 5, {"did not come from"}));
  start_daemon();
  EXPECT_EQ(stat("other")["sum"], 1);
}

TEST_F(StateFolder, ATableThatCannotBeAdoptedComesFromTheCheckpoint) {
  serve();
  count_and_stop();
  serve();
  connect().ensure("new", {.rows = 1, .cols = 1}).add(Floats{3});
  const auto bytes = stat("t")["bytes"].get<std::uint64_t>();
  daemon().kill();
  for (const auto& file : files_in_shm()) {
    if (std::filesystem::file_size(file) == bytes) std::filesystem::remove(file);
  }
  serve();
  EXPECT_THAT(daemon_log(), AllOf(HasSubstr("cannot read table 't'"), HasSubstr("restored 't'")));
  EXPECT_EQ(count(), 1);
  EXPECT_EQ(stat("new")["sum"], 3);
}

TEST_F(StateFolder, WorkersWaitForItWhileItIsAwayAndReadersGoOn) {
  serve();
  const Session session = connect();
  update_rows(counter(), "add", {0}, {7});
  const Table pinned = session.open("t", Access::pinned);
  daemon().signal(SIGTERM);
  ASSERT_EQ(daemon().wait(), 0);
  std::filesystem::remove(socket() + ".expected");  // as a reboot would
  EXPECT_TRUE(fails([] { connect({.timeout = 50ms}); }, MVD_UNAVAILABLE,
                    {path("state"), "mvd stop --forget"}));
  EXPECT_EQ(all_of<std::int64_t>(pinned)[0], 7);
  Child late([] { EXPECT_EQ(count(), 7); });
  Child reader([&] { EXPECT_EQ(all_of<std::int64_t>(pinned.latest())[0], 7); });
  serve();
  EXPECT_EQ(late.wait(), 0);
  EXPECT_EQ(reader.wait(), 0);
  update_rows(session.open("t"), "add", {0}, {1});
  EXPECT_EQ(all_of<std::int64_t>(pinned.latest())[0], 8);
  session.join().barrier();

  ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  EXPECT_TRUE(ended(run_mvd({"ls"}), 3, {"expected"}));
  ASSERT_TRUE(ended(run_mvd({"stop", "--forget"}), 0));
  EXPECT_EQ(count(), 0);
}

TEST_F(StateFolder, AWarningSignalHasItSaveAndTheAgeShows) {
  serve();
  EXPECT_TRUE(stat()["save_age"].is_null());
  std::size_t saves = 0;
  for (const int signal : {SIGUSR1, SIGUSR2, SIGHUP}) {
    daemon().signal(signal);
    const std::string file = path("state/00000" + std::to_string(++saves) + "/checkpoint.mvd");
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(file); }));
  }
  EXPECT_TRUE(eventually([] { return stat()["save_age"].is_number(); }));
  EXPECT_THAT(run_mvd({"top", "--count", "1", "--interval", "0.01"}).out, HasSubstr("last saved"));
}

TEST_F(StateFolder, OnAFullDiskItDropsOlderCheckpointsButNeverTheLast) {
  if (!can_enter_namespaces(CLONE_NEWNS)) GTEST_SKIP() << "it needs a mount namespace";
  std::filesystem::create_directory(path("state"));
  in_processes(1, [&](int /*rank*/) {
    ASSERT_TRUE(enter_namespaces(CLONE_NEWNS));
    ASSERT_EQ(mount("small", path("state").c_str(), "tmpfs", 0, "size=2560k"), 0);
    serve({"--checkpoint-every", "10ms"});
    const Session session = connect();
    const auto newest = [&] { return folders().empty() ? 0 : std::stoul(*folders().rbegin()); };
    session.ensure("a", {.rows = 1024, .cols = 256});
    const std::size_t before = newest();
    ASSERT_TRUE(eventually([&] { return newest() > before + 6; }));
    session.ensure("b", {.rows = 2048, .cols = 256});
    ASSERT_TRUE(eventually([] { return stat()["save_failure"].is_string(); }));
    EXPECT_THAT(stat()["save_failure"], HasSubstr("No space"));
    EXPECT_TRUE(stat()["save_age"].is_number());

    daemon().signal(SIGTERM);
    EXPECT_EQ(daemon().wait(), 1);
    serve();
    EXPECT_EQ(stat()["objects"], 2);
    lose_daemon();
    serve();
    EXPECT_EQ(stat()["objects"], 1);
    daemon().kill();
  });
}

TEST_F(StateFolder, AStoppedWriterKeepsNoOtherTableFromBeingSaved) {
  setenv("MVD_TIMEOUT", "0.5", 1);
  serve();
  unsetenv("MVD_TIMEOUT");
  const Table busy = connect().ensure("busy", {.rows = 1, .cols = 64, .init = Init::constant(2)});
  daemon().signal(SIGUSR1);
  ASSERT_TRUE(eventually([] { return stat()["save_age"].is_number(); }));
  update_rows(counter(), "add", {0}, {5});
  const Flag inside;
  const Child writer([&] {
    add_with_pause(busy, 0, [&] {
      inside.raise();
      sleep_forever();
    });
  });
  inside.await();
  daemon().signal(SIGTERM);
  EXPECT_EQ(daemon().wait(), 1);
  EXPECT_THAT(daemon_log(), AllOf(HasSubstr("'busy'"), HasSubstr("stay in shared memory")));
  lose_daemon();
  serve();
  EXPECT_EQ(count(), 5);
  EXPECT_EQ(stat("busy")["sum"], 128);
}

TEST_F(StateFolder, ALastingJobKeepsWhatARunThatSucceedsDidNotUse) {
  serve();
  const auto run_with = [&](const std::string& table, const std::string& status) {
    Program job({built("mvd"), "run", "--job", "train", "--", "sh", "-c",
                 R"(echo begun; until [ -s "$0" ]; do sleep 0.01; done; exit $(cat "$0"))",
                 write_file("status", "")});
    ASSERT_TRUE(eventually([&] { return !job.out().empty(); }));
    connect({.job = "train"}).ensure(table, {.rows = 1, .cols = 1, .lifetime = Lifetime::job});
    EXPECT_TRUE(ended(run_mvd({"stat", "w"}), 0));  // which is no use of it
    write_file("status", status);
    EXPECT_EQ(job.finish().status, std::stoi(status));
  };
  run_with("w", "1");
  run_with("other", "0");
  EXPECT_EQ(stat()["objects"], 1);
  ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  serve();
  static_cast<void>(connect({.job = "train"}).open("w"));  // which is no run that succeeds
  daemon().kill();
  serve();
  EXPECT_EQ(stat()["objects"], 1);
  run_with("w", "0");
  EXPECT_EQ(stat()["objects"], 0);
}

TEST_F(StateFolder, ALastingJobStillLastsIfTheDaemonIsRestartedUnderIt) {
  serve();
  // The first worker ends with its daemon, and the second comes to the next one.
  const std::string script = R"($0; until [ -s "$1" ]; do sleep 0.01; done; $0; exit $(cat "$1"))";
  for (const auto& [status, objects] : {std::pair(1, 3), {0, 1}}) {
    Program job({built("mvd"), "run", "--job", "train", "--", "sh", "-c", script,
                 built("counting_worker"), write_file("status", "")});
    ASSERT_TRUE(eventually([&] { return !job.out().empty(); }));
    ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
    serve();
    write_file("status", std::to_string(status));
    EXPECT_EQ(job.finish().status, status);
    EXPECT_TRUE(eventually([objects = objects] { return stat()["objects"] == objects; })) << status;
  }
}

TEST_F(StateFolder, FlagsAreChecked) {
  EXPECT_TRUE(ended(run_mvd({"serve", "--checkpoint-every", "1m"}), 2, {"--state-dir"}));
  EXPECT_TRUE(ended(run_mvd({"serve", "--state-dir", path("state"), "--checkpoint-every", "often"}),
                    2, {"--checkpoint-every"}));
}

}  // namespace
}  // namespace mvd::test
