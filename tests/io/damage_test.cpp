// Checkpoints that are damaged, cut short, killed halfway, or too large for the disk or the memory.
#include <sched.h>
#include <sys/mount.h>
#include <csignal>
#include <thread>

#include "support/every_object.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Damage : public Sandbox {
 protected:
  // Two tables of 8 MiB, with this value.
  static void fill_tables(const Session& session, double value) {
    for (const char* name : {"a", "b"})
      update_rows(session.ensure(name, {.rows = 1 << 15, .cols = 64}), "copy", Rows::all(),
                  {value});
  }
  static void expect_tables(const Session& session, double value) {
    for (const char* name : {"a", "b"})
      EXPECT_EQ(reduce_rows(session.open(name), "sum"), value * (1 << 21));
  }
  [[nodiscard]] std::ptrdiff_t files_in(const std::string& folder) const {
    return std::distance(std::filesystem::directory_iterator(path(folder)), {});
  }
};

TEST_F(Damage, AnyFlippedOrMissingByteIsFoundAndNothingChanges) {
  start_daemon();
  const Session session = connect();
  const Group group = session.join();
  create_every_object(session, group, false);
  checkpoint(session, path("c"));
  const Table kept = session.open("adam");
  kept.add(Floats(6, 1));
  const std::string before = describe_every_object(session, group, false);
  const Json memory = stat()["memory_used"];

  const std::string whole = read_file("c/checkpoint.mvd");
  const auto refused = [&](const std::string& bytes, mvd_status status,
                           const std::string& part = "checkpoint.mvd") {
    write_file("c/checkpoint.mvd", bytes);
    return fails([&] { restore(session, path("c")); }, status, {part});
  };
  // Five is prime to the fields' sizes, and shorter than any.
  for (std::size_t at = 0; at < whole.size(); at += at < 64 ? 1 : 5) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 2 << at % 7);
    ASSERT_TRUE(refused(flipped, at == 8 || at == 9 ? MVD_MISMATCH : MVD_BAD_FILE)) << at;
    ASSERT_TRUE(refused(whole.substr(0, at), MVD_BAD_FILE, "truncated")) << at;
  }
  EXPECT_TRUE(refused(whole + "x", MVD_BAD_FILE, "more follows"));
  EXPECT_TRUE(refused(std::string(whole).replace(8, 1, "\3"), MVD_MISMATCH, "format version 3"));
  EXPECT_FALSE(kept.outdated());
  EXPECT_EQ(describe_every_object(session, group, false), before);
  EXPECT_TRUE(eventually([&] { return stat()["memory_used"] == memory; }));
}

TEST_F(Damage, ASaveOrRestoreThatIsKilledOrCancelledLeavesWhatWasThere) {
  start_daemon();
  const Session session = connect();
  fill_tables(session, 1);
  checkpoint(session, path("c"));
  fill_tables(session, 2);
  const Json memory = stat()["memory_used"];
  for (const auto action : {checkpoint, restore}) {
    for (const double moment : {0.1, 0.6, 1.0}) {
      const auto die = [&](double done) {
        if (done >= moment) raise(SIGKILL);
      };
      EXPECT_EQ(Child([&] { action(session, path("c"), {.progress = die}); }).wait(),
                128 + SIGKILL);
    }
    EXPECT_THROW(
        action(session, path("c"), {.progress = [](double) { throw std::domain_error("no"); }}),
        std::domain_error);
  }
  expect_tables(session, 2);
  EXPECT_TRUE(eventually([&] { return stat()["memory_used"] == memory; }));
  EXPECT_EQ(files_in("c"), 1);
  restore(session, path("c"));
  expect_tables(session, 1);
}

TEST_F(Damage, ASaveOfSomeObjectsRefusesToLoseOthersThatItCannotRead) {
  start_daemon();
  const Session session = connect();
  fill_tables(session, 1);
  checkpoint(session, path("c"));
  const std::string whole = read_file("c/checkpoint.mvd");
  const auto flipped = [&](std::size_t at) {
    return std::string(whole).replace(at, 1, 1, static_cast<char>(whole[at] ^ 4));
  };
  const auto save_a = [&] { checkpoint(session, path("c"), {.names = {"a"}}); };
  for (const auto& [bytes, status] : {std::pair(flipped(8), MVD_MISMATCH),
                                      {flipped(whole.size() - 100), MVD_BAD_FILE},
                                      {flipped(whole.size() - 10'000), MVD_BAD_FILE},
                                      {whole.substr(0, whole.size() - 1), MVD_BAD_FILE}}) {
    write_file("c/checkpoint.mvd", bytes);
    EXPECT_TRUE(fails(save_a, status, {"checkpoint.mvd", "Nothing was saved"}));
    EXPECT_TRUE(read_file("c/checkpoint.mvd") == bytes);
    EXPECT_EQ(files_in("c"), 1);
  }
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0));
  restore(session, path("c"));

  write_file("c/checkpoint.mvd", flipped(10'000));  // in what is replaced
  save_a();
  restore(session, path("c"));
  expect_tables(session, 1);
}

TEST_F(Damage, ASaveWaitsForOneThatGetsOnButNotForOneThatIsStuckOrDead) {
  start_daemon();
  const Session session = connect({.timeout = 1s});
  fill_tables(session, 1);
  const Flag slow;
  Child slow_saver([&] {
    checkpoint(session, path("c"), {.progress = [&](double) {
                 slow.raise();
                 std::this_thread::sleep_for(300ms);
               }});
  });
  slow.await();
  checkpoint(session, path("c"));
  EXPECT_EQ(slow_saver.wait(), 0);

  const Flag stuck;
  const Flag done;
  Child stuck_saver([&] {
    checkpoint(session, path("c"), {.progress = [&](double) {
                 if (fork() == 0) {  // it outlives the saver, with copies of its descriptors
                   done.await();
                   _exit(0);
                 }
                 stuck.raise();
                 sleep_forever();
               }});
  });
  stuck.await();
  EXPECT_TRUE(fails([&] { checkpoint(session, path("c")); }, MVD_TIMEOUT, {"another save"}));
  stuck_saver.kill();
  EXPECT_NO_THROW(checkpoint(session, path("c")));
  done.raise();
  EXPECT_EQ(files_in("c"), 2);  // with the piece that has the tables
}

TEST_F(Damage, AFullDiskLeavesTheEarlierCheckpoint) {
  if (!can_enter_namespaces(CLONE_NEWNS)) GTEST_SKIP() << "namespaces are not allowed here";
  start_daemon();
  std::filesystem::create_directory(path("disk"));
  in_processes(1, [&](int) {
    ASSERT_TRUE(enter_namespaces(CLONE_NEWNS));
    ASSERT_EQ(mount("disk", path("disk").c_str(), "tmpfs", 0, "size=28m"), 0);
    const Session session = connect();
    fill_tables(session, 1);
    checkpoint(session, path("disk"));
    fill_tables(session, 2);
    EXPECT_TRUE(fails([&] { checkpoint(session, path("disk")); }, MVD_SYSTEM, {"No space left"}));
    EXPECT_EQ(files_in("disk"), 1);
    restore(session, path("disk"));
    expect_tables(session, 1);
  });
}

TEST_F(Damage, ARestoreThatDoesNotFitChangesNothing) {
  const auto small_shm = [] {
    if (!enter_namespaces(CLONE_NEWNS) || mount("shm", "/dev/shm", "tmpfs", 0, "size=28m") != 0)
      _exit(1);
  };
  for (const bool by_budget : {true, false}) {
    if (!by_budget && Child(small_shm).wait() != 0)
      GTEST_SKIP() << "namespaces are not allowed here";
    by_budget ? start_daemon({"--memory", "28M"}) : start_daemon({}, small_shm);
    const Session session = connect();
    fill_tables(session, 1);
    checkpoint(session, path("c"));
    fill_tables(session, 2);
    EXPECT_TRUE(fails([&] { restore(session, path("c")); }, MVD_NO_MEMORY,
                      {by_budget ? "--memory" : "/dev/shm"}));
    expect_tables(session, 2);
  }
}

}  // namespace
}  // namespace mvd::test
