#include <csignal>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "support/every_object.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Checkpoints = WithDaemon;

TEST_F(Checkpoints, EveryKindOfObjectComesBackInANewDaemon) {
  const Group group = session.join();
  create_every_object(session, group);
  double done = 0;
  const auto rises = [&](double now) { EXPECT_GE(now, std::exchange(done, now)); };
  checkpoint(session, path("a/b"), {.progress = rises});
  EXPECT_EQ(std::exchange(done, 0), 1);
  const std::string before = describe_every_object(session, group);

  start_daemon();
  const Session fresh = connect({.job = "another"});
  restore(fresh, path("a/b"), {.progress = rises});
  EXPECT_EQ(done, 1);
  EXPECT_EQ(describe_every_object(fresh, fresh.join()), before);
  EXPECT_THAT(before, AllOf(HasSubstr("labels 1 -1 0.5"), HasSubstr("2 keys"),
                            HasSubstr("snapshot 12: 07")));
}

// describe_every_object wrote the text before the objects were saved. Neither file may ever change.
TEST_F(Checkpoints, OneOfVersion1StillOpensWhole) {
  restore(session, MVD_TEST_SOURCES "/io/version-1");
  std::ostringstream expected;
  expected << std::ifstream(MVD_TEST_SOURCES "/io/version-1/contents.txt").rdbuf();
  EXPECT_EQ(describe_every_object(session, session.join()), expected.str());
}

// It has the same objects. Its first save had wrong rows and an extra key, which the second undoes.
TEST_F(Checkpoints, OneOfVersion2WithAPieceOpensWhole) {
  restore(session, MVD_TEST_SOURCES "/io/version-2");
  std::ostringstream expected;
  expected << std::ifstream(MVD_TEST_SOURCES "/io/version-1/contents.txt").rdbuf();
  EXPECT_EQ(describe_every_object(session, session.join()), expected.str());
}

TEST_F(Checkpoints, TrainingGoesOnToTheBitsOfAnUnbrokenRun) {
  const std::vector<TableSpec> specs = {
      {.rows = 30'000, .cols = 21, .init = Init::normal(0, 1), .optimizer = {"adam"}},
      {.rows = 2, .cols = 200'001, .optimizer = {"adam", {}, 2}},
      {.kind = Kind::array, .rows = 400'001, .optimizer = {"adam"}},
      {.kind = Kind::keyed,
       .rows = 30'000,
       .cols = 21,
       .init = Init::normal(0, 1),
       .optimizer = {"adam"}},
      {.rows = 30'000, .cols = 40, .optimizer = {"ftrl"}, .locking = Locking::hogwild}};
  const auto train = [&](const Session& with, const std::string& prefix, int first, int end) {
    std::vector<Floats> results;
    for (const TableSpec& spec : specs) {
      const Table table = with.ensure(prefix + std::to_string(results.size()), spec);
      Floats values(table.rows() * table.cols());
      std::iota(values.begin(), values.end(), -1000);
      for (int step = first; step < end; ++step) {
        const std::uint64_t rows = 1 + (step * 7919UL) % table.rows();
        table.step(Rows::range(table.rows() - rows, rows),
                   std::span(values).first(rows * table.cols()),
                   {.worker = spec.optimizer.workers > 0 ? step % 2 : 0});
      }
      table.get(Rows::range(0, table.rows()), values);
      results.push_back(values);
    }
    return results;
  };
  train(session, "t", 0, 10);
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0));
  start_daemon();
  ASSERT_TRUE(ended(run_mvd({"restore", path("c")}), 0));
  EXPECT_TRUE(train(connect(), "t", 10, 20) == train(connect(), "unbroken", 0, 20));
}

TEST_F(Checkpoints, CommandsTakeNamesAndReplaceWhatHasThem) {
  const Table a = session.ensure("a", {.rows = 1, .cols = 1, .init = Init::constant(1)});
  const Table b = session.ensure("b", {.rows = 1, .cols = 1, .init = Init::constant(2)});
  session.ensure("c", {.rows = 1, .cols = 1});
  EXPECT_EQ(run_mvd({"checkpoint", path("c"), "b", "a"}).out, "a\nb\n");
  a.add(Floats{10});
  b.add(Floats{10});
  EXPECT_EQ(Json::parse(run_mvd({"restore", path("c"), "b", "--json"}).out),
            Json::parse(R"([{"name": "b", "job": null}])"));
  EXPECT_THAT(all_of(a), ElementsAre(11));
  EXPECT_TRUE(fails([&] { all_of(b); }, MVD_STALE));
  EXPECT_THAT(all_of(b.latest()), ElementsAre(2));

  EXPECT_TRUE(ended(run_mvd({"restore", path("c"), "a", "c"}), 4, {"no object 'c'"}));
  EXPECT_TRUE(ended(run_mvd({"checkpoint", path("c"), "d"}), 4, {"no object 'd'"}));
  EXPECT_TRUE(ended(run_mvd({"restore", path("absent")}), 4, {"no checkpoint"}));
  EXPECT_TRUE(
      ended(run_mvd({"checkpoint", write_file("file", "mine")}), 1, {"cannot make the folder"}));
  EXPECT_THAT(all_of(a), ElementsAre(11));
}

TEST_F(Checkpoints, AJobsObjectsWaitForAJobOfTheirId) {
  const Session one = connect({.job = "one"});
  const Session two = connect({.job = "two"});
  one.join().save_snapshot({1});
  two.join().save_snapshot({2});
  EXPECT_EQ(run_mvd({"checkpoint", path("c")}).out,
            "mvd.snapshot  of job one\nmvd.snapshot  of job two\n");
  start_daemon();
  EXPECT_TRUE(fails([&] { restore(connect(), path("c")); }, MVD_INVALID, {"2 jobs"}));
  ASSERT_TRUE(ended(run_mvd({"restore", path("c")}), 0));
  EXPECT_EQ(connect({.job = "two"}).join().load_snapshot().version, 2);
  EXPECT_TRUE(eventually([] { return stat()["objects"] == 1; }));
  EXPECT_TRUE(ended(run_mvd({"checkpoint", path("c"), "--job", "on"}), 4, {"job 'on'"}));
  EXPECT_TRUE(ended(run_mvd({"rm", "mvd.snapshot"}), 0));
  EXPECT_EQ(stat()["memory_used"], 0);
  EXPECT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 4, {"no object to save"}));
}

TEST_F(Checkpoints, AJobAndTheDaemonMayHaveOneName) {
  session.ensure("w", {.rows = 1, .cols = 1, .lifetime = Lifetime::job});
  connect({.job = "other"}).ensure("w", {.rows = 2, .cols = 1});
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0));
  ASSERT_TRUE(ended(run_mvd({"restore", path("c")}), 0));
  EXPECT_EQ(session.open("w").rows(), 1);
  EXPECT_EQ(connect({.job = "other"}).open("w").rows(), 2);
}

// What a restore of everything would bring back, as the command lists it.
std::string restored_from(const std::string& folder) { return run_mvd({"restore", folder}).out; }

TEST_F(Checkpoints, ASaveOfSomeObjectsKeepsEveryKindOfOther) {
  const Group group = session.join();
  create_every_object(session, group);
  const Table table = session.ensure("extra", {.rows = 1, .cols = 1});
  checkpoint(session, path("c"));
  const std::string before = describe_every_object(session, group);
  table.add(Floats{7});
  session.remove("csr");
  double done = 0;
  checkpoint(session, path("c"), {.names = {"extra"}, .progress = [&](double now) {
                                    EXPECT_GE(now, std::exchange(done, now));
                                  }});
  EXPECT_EQ(done, 1);

  start_daemon();
  const Session fresh = connect({.job = "another"});
  restore(fresh, path("c"));
  EXPECT_EQ(describe_every_object(fresh, fresh.join()), before);
  EXPECT_THAT(all_of(fresh.open("extra")), ElementsAre(7));
}

TEST_F(Checkpoints, OnlyASaveOfEverythingDropsWhatIsGone) {
  for (const char* name : {"a", "b", "c"}) session.ensure(name, {.rows = 30'000, .cols = 100});
  session.open("b").add({29'999}, Floats(100, 1));
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0));
  session.remove("b");
  EXPECT_EQ(run_mvd({"checkpoint", path("c"), "a"}).out, "a\n");
  checkpoint(session, path("c"));
  EXPECT_EQ(restored_from(path("c")), "b\na\nc\n");
  EXPECT_EQ(reduce_rows(session.open("b"), "sum"), 100);
  session.remove("b");
  ASSERT_TRUE(ended(run_mvd({"checkpoint", path("c")}), 0));
  EXPECT_EQ(restored_from(path("c")), "a\nc\n");
}

TEST_F(Checkpoints, EachRunOfAJobWithNoNameReplacesTheOneBefore) {
  const TableSpec spec = {.rows = 1, .cols = 1, .lifetime = Lifetime::job};
  for (int run = 0; run < 3; ++run) {
    {
      const Session own = connect({.job = "run-000000000000000" + std::to_string(run)});
      if (run == 0) own.ensure("first", spec);
      own.ensure("w", spec).add(Floats{static_cast<float>(run)});
      checkpoint(own, path("c"), {.names = run == 0 ? Words{"first", "w"} : Words{"w"}});
    }
    ASSERT_TRUE(eventually([] { return stat()["objects"] == 0 && stat()["workers"].size() == 1; }));
  }
  restore(session, path("c"));
  EXPECT_THAT(all_of(session.open("w")), ElementsAre(2));
  EXPECT_EQ(restored_from(path("c")),
            "first  of job run-0000000000000002\nw  of job run-0000000000000002\n");
}

TEST_F(Checkpoints, NamedAndRunningJobsKeepTheirOwnAndANewOneGetsTheLatest) {
  const Words jobs = {"run-1", "run-000000000000000a", "run-000000000000000b", "last"};
  std::optional<Session> running;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Session own = connect({.job = jobs[i]});
    own.join().save_snapshot({i + 1});
    checkpoint(own, path("c"));
    if (i == 1) running = own;
  }
  start_daemon();
  const auto version_for = [&](const std::string& job) {
    const Session own = connect({.job = job});
    restore(own, path("c"));
    return own.join().load_snapshot().version;
  };
  for (std::size_t i = 0; i < jobs.size(); ++i) EXPECT_EQ(version_for(jobs[i]), i + 1);
  EXPECT_EQ(version_for("new"), jobs.size());
}

TEST_F(Checkpoints, AJobsOldTableDoesNotHideTheDaemonsNewOne) {
  session.ensure("w", {.rows = 1, .cols = 1, .lifetime = Lifetime::job});
  checkpoint(session, path("c"));
  session.remove("w");
  session.ensure("w", {.rows = 2, .cols = 1});
  checkpoint(session, path("c"));
  EXPECT_EQ(restored_from(path("c")), "w\n");
}

TEST_F(Checkpoints, ProcessesAndThreadsThatSaveIntoOneFolderLoseNothing) {
  constexpr int kSavers = 6;
  constexpr int kRounds = 5;
  const auto name_of = [](int saver, int round) { return std::to_string(saver * kRounds + round); };
  const auto keep_saving = [&](int saver) {
    for (int round = 0; round < kRounds; ++round) {
      session.ensure(name_of(saver, round), {.rows = 100, .cols = 100});
      checkpoint(session, path("c"), {.names = {name_of(saver, round)}});
    }
  };
  in_processes(kSavers / 2, [&](int process) {
    const std::jthread other(keep_saving, 2 * process);
    keep_saving(2 * process + 1);
  });
  EXPECT_EQ(std::ranges::count(restored_from(path("c")), '\n'), kSavers * kRounds);
}

// A checkpoint has the parts in this order, without their names.
TEST(CheckpointFormat, OptimizersKeepTheOrderOfTheirParts) {
  for (const auto& [name, first, second] :
       {std::array{"adam", "m", "v"}, {"ftrl", "z", "n"}, {"dcasgda", "backup", "mean_square"}}) {
    EXPECT_THAT(core::find_optimizer("", name)->parts,
                ElementsAre(testing::StrEq(first), testing::StrEq(second)));
  }
}

TEST_F(Checkpoints, OneTakenWhileWorkersWriteHasNoTornRecord) {
  constexpr std::uint64_t kCols = 512;
  const Optimizer adagrad = {"adagrad", {{"lr", 1}}};
  const std::array tables = {
      session.ensure("matrix", {.rows = 4, .cols = kCols, .type = Type::f64, .optimizer = adagrad}),
      session.ensure("keyed", {.kind = Kind::keyed,
                               .rows = 4,
                               .cols = kCols,
                               .type = Type::f64,
                               .optimizer = adagrad})};
  const Flag running;
  Child writer([&] {
    const std::vector<double> ones(kCols, 1);
    // Keys keep taking each other's rows in a table that is full.
    for (std::int64_t turn = 0;; running.raise()) {
      tables[0].step({++turn % 4}, ones);
      tables[1].erase({turn - 4});
      for (int again = 0; again < 2; ++again) tables[1].step({turn}, ones);
    }
  });
  running.await();
  for (int i = 0; i < 20; ++i) checkpoint(session, path(std::to_string(i)));
  writer.kill();
  for (int i = 0; i < 20; ++i) {
    restore(session, path(std::to_string(i)));
    for (const Table& table : {tables[0].latest(), tables[1].latest()}) {
      for (const std::uint64_t id : table.spec().kind == Kind::keyed
                                        ? table.keys()
                                        : std::vector<std::uint64_t>{0, 1, 2, 3}) {
        std::vector<double> row(kCols);
        std::vector<double> steps(kCols);
        table.get(Rows::range(id, 1), row);
        table.get_state("sum", Rows::range(id, 1), steps);
        double weight = 0;
        for (int step = 1; step <= steps[0]; ++step) weight -= 1 / std::sqrt(step);
        ASSERT_THAT(steps, Each(steps[0]));
        ASSERT_THAT(row, Each(testing::DoubleNear(weight, 1e-6)));
      }
    }
  }
}

TEST_F(Checkpoints, OneTakenByTheGroupIsExactAndItsFailureReachesEveryRank) {
  in_processes(3, [&](int rank) {
    const Session own = connect({.job = "job"});
    const Group group = own.join({rank, 3});
    const Table table = own.ensure("t", {.rows = 1000, .cols = 100});
    const auto add = [&](int times) {
      for (const Floats ones(100'000, 1); times-- > 0;) table.add(ones);
    };
    add(50 * rank);
    checkpoint(own, path("c"), {.group = group});
    add(5);
    restore(own, path("c"), {.group = group});
    EXPECT_EQ(reduce_rows(table.latest(), "min"), 150);
    EXPECT_EQ(reduce_rows(table.latest(), "max"), 150);
    EXPECT_TRUE(fails([&] { restore(own, path("absent"), {.group = group}); }, MVD_NOT_FOUND,
                      {"rank 0", "no checkpoint"}));
    EXPECT_TRUE(fails([&] { (rank == 1 ? restore : checkpoint)(own, path("c"), {.group = group}); },
                      MVD_MISMATCH, {"a restore"}));
  });
}

}  // namespace
}  // namespace mvd::test
