// Snapshots, and mvd run --restart. Whole jobs that recover are in rabit_test.cpp and
// kmeans_test.cpp.
#include <csignal>

#include "support/matrices.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

std::span<const std::byte> bytes_in(const std::string& text) {
  return std::as_bytes(std::span(text));
}
std::string text_in(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Snapshots : public Sandbox {
 protected:
  void with_three_ranks(const Words& daemon_flags, const std::function<void(const Group&)>& body) {
    start_daemon(daemon_flags);
    in_processes(3, [&](int rank) { body(connect({.job = "job"}).join({rank, 3})); });
  }
};

TEST_F(Snapshots, EachRankGetsRankZerosGlobalPartAndItsOwn) {
  with_three_ranks({}, [](const Group& group) {
    EXPECT_EQ(group.load_snapshot().version, 0);
    for (const std::uint64_t version : {1, 7, 2}) {
      const std::string own((group.rank() + version) % 3 * 70'001,
                            static_cast<char>('a' + group.rank()));
      group.save_snapshot({version,
                           bytes_in(std::string(version, static_cast<char>('0' + group.rank()))),
                           bytes_in(own)});
      const Snapshot loaded = group.load_snapshot();
      EXPECT_EQ(loaded.version, version);
      EXPECT_EQ(text_in(loaded.global), std::string(version, '0'));
      EXPECT_TRUE(text_in(loaded.local) == own);
    }
    const Snapshot loaded = group.load_snapshot();
    group.save_snapshot({3, loaded.global, loaded.local});
    EXPECT_EQ(text_in(group.load_snapshot().global), "00");
    EXPECT_EQ(stat("mvd.snapshot")["version"], 3);
    EXPECT_TRUE(ended(run_mvd({"save", "mvd.snapshot", "x.npy"}), 2, {"is a snapshot"}));
    group.barrier();
  });
}

TEST_F(Snapshots, ASaveThatFailsDoesSoEverywhereAndLeavesTheEarlierOne) {
  with_three_ranks({"--memory", "1M"}, [](const Group& group) {
    const std::string part(100'000, 'x');
    for (std::uint64_t version = 1; version <= 20; ++version)  // so the old ones' memory comes back
      group.save_snapshot({version, {}, bytes_in(part)});
    const bool odd = group.rank() == 1;
    EXPECT_TRUE(fails(
        [&] {
          group.save_snapshot({21, {}, bytes_in(std::string(odd ? 1 << 20 : 0, 'y'))});
        },
        MVD_NO_MEMORY, {"--memory"}));
    EXPECT_TRUE(fails([&] { group.save_snapshot({odd ? 22U : 21U}); }, MVD_MISMATCH,
                      {"rank 1 saves version 22"}));
    EXPECT_TRUE(
        fails([&] { group.save_snapshot({odd ? 0U : 21U}); }, odd ? MVD_INVALID : MVD_MISMATCH));
    Floats values(1);
    EXPECT_TRUE(fails([&] { odd ? group.allreduce(values) : group.save_snapshot({21}); },
                      MVD_MISMATCH, {"a snapshot"}));
    EXPECT_EQ(group.load_snapshot().version, 20);
    EXPECT_TRUE(text_in(group.load_snapshot().local) == part);
  });
}

TEST_F(Snapshots, ALaterGroupOfTheJobDoesNotFindAnEarlierOnes) {
  const Session session = connect();
  session.join().save_snapshot({1});
  EXPECT_EQ(session.join().load_snapshot().version, 0);
}

class Restart : public Sandbox {
 protected:
  static Words script(const std::string& restarts, const std::string& text) {
    return {built("mvd"), "run", "-n", "2", "--restart", restarts, "--", "sh", "-c", text};
  }
};

TEST_F(Restart, StartsEveryRankAgainUntilAllSucceed) {
  const std::string text = "echo $MVD_ATTEMPT; [ $MVD_RANK = 0 -o $MVD_ATTEMPT = 2 ] || kill -9 $$";
  const Outcome enough = Program(script("5", text)).finish();
  EXPECT_TRUE(ended(enough, 0, {"rank 1", "signal 9", "restart 2 of 5"}));
  EXPECT_EQ(enough.out, "0\n0\n1\n1\n2\n2\n");
  EXPECT_TRUE(ended(Program(script("1", text)).finish(), 128 + SIGKILL, {"restart 1 of 1"}));
}

TEST_F(Restart, DoesNotFollowAnInterruptOrAProgramThatCannotRun) {
  Program job(script("5", "echo up; sleep 60"));
  ASSERT_TRUE(eventually([&] { return job.out() == "up\nup\n"; }));
  job.child().signal(SIGTERM);
  const Outcome absent = run_mvd({"run", "--restart", "5", "--", path("absent")});
  for (const Outcome& outcome : {job.finish(), absent}) {
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("restart")));
  }
  EXPECT_TRUE(ended(run_mvd({"run", "--restart", "-1", "--", "true"}), 2, {"--restart"}));
}

TEST_F(Restart, KeepsTablesAndTheSnapshotAndDropsWhatTheJobHasPublished) {
  start_daemon();
  Program job(
      {built("mvd"), "run", "--job", "job", "--restart", "1", "--", "sh", "-c",
       "echo $MVD_ATTEMPT; until [ -e $0$MVD_ATTEMPT ]; do sleep 0.01; done; [ $MVD_ATTEMPT = 1 ]",
       path("end")});
  const Session session = connect({.job = "job"});
  const Table own = session.ensure("own", {.rows = 1, .cols = 1, .lifetime = Lifetime::job});
  const Table lasting = session.ensure("lasting", {.rows = 1, .cols = 1});
  own.add(Floats{2});
  const Sparse matrix = Plain(1, 1, Doubles{1}).sparse(SparseFormat::csr);
  matrix.publish(session, "x", {.lifetime = Lifetime::job});
  session.join().save_snapshot({4});
  write_file("end0", "");
  ASSERT_TRUE(eventually([&] { return job.out() == "0\n1\n"; }));
  EXPECT_THAT(all_of(own), ElementsAre(2));
  matrix.publish(session, "x", {.lifetime = Lifetime::job});
  EXPECT_THAT(all_of(lasting), ElementsAre(0));
  EXPECT_EQ(session.join().load_snapshot().version, 4);
  write_file("end1", "");
  EXPECT_TRUE(ended(job.finish(), 0));
}

}  // namespace
}  // namespace mvd::test
