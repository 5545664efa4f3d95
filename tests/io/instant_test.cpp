// A checkpoint under writers is a state that the tables had, between calls.
#include <csignal>
#include <numeric>

#include "cluster/changes.h"
#include "io/checkpoint/checkpoint.h"
#include "support/locks.h"
#include "support/sandbox.h"
#include "transport/address.h"

namespace mvd::test {
namespace {

class Instant : public WithDaemon {
 protected:
  // Saves several times into each of some folders while `write` is called without pause, and then
  // has `check` look at each, restored. Each save must have later writes than the one before.
  void save_while(const std::function<void(std::int64_t turn)>& write,
                  const std::function<void()>& check) {
    constexpr int kFolders = 3;
    const Shared<std::atomic<std::int64_t>> turns;
    Child writer([&] {
      for (;; ++*turns) write(*turns);
    });
    for (int save = 0; save < 3 * kFolders; ++save) {
      ASSERT_TRUE(eventually([&, before = turns->load()] { return *turns > before + 1; }));
      checkpoint(session, path(std::to_string(save % kFolders)));
    }
    EXPECT_TRUE(writer.running());
    writer.kill();
    for (int folder = 0; folder < kFolders; ++folder) {
      restore(session, path(std::to_string(folder)));
      check();
    }
  }

  void expect_all_equal(const std::string& name) {
    const Table table = session.open(name);
    EXPECT_GT(reduce_rows(table, "min"), 0);
    EXPECT_EQ(reduce_rows(table, "min"), reduce_rows(table, "max"));
  }

  [[nodiscard]] core::Cluster engine() const {
    return {core::Address{socket(), true}, {.hello = {.job = "saver"}, .limit = {}}};
  }
};

TEST_F(Instant, HasBothRowsOfEachCall) {
  const Table table = session.ensure("t", {.rows = 100'000, .cols = 32, .type = Type::i64});
  const std::vector<std::int64_t> ones(64, 1);
  save_while(
      [&](std::int64_t) {
        table.add({0, 99'999}, ones);
      },
      [&] {
        std::vector<std::int64_t> rows(64);
        session.open("t").get({0, 99'999}, rows);
        EXPECT_GT(rows[0], 0);
        EXPECT_THAT(rows, Each(rows[0]));
      });
}

TEST_F(Instant, SplitsNoCallThatHasThreadsOrMergesItsIds) {
  const Session threaded = connect({.threads = 2});
  const Table whole = threaded.ensure("whole", {.rows = 20'000, .cols = 64});
  const Table merged = threaded.ensure("merged", {.rows = 4000, .cols = 4});
  const Floats ones(20'000UL * 64, 1);
  std::vector<std::int64_t> twice(8000);
  std::ranges::generate(twice, [id = 0]() mutable { return id++ / 2; });
  save_while(
      [&](std::int64_t) {
        whole.add(ones);
        merged.add(twice, std::span(ones).first(8000UL * 4));
      },
      [&] {
        expect_all_equal("whole");
        expect_all_equal("merged");
      });
}

TEST_F(Instant, IsTheSameForAllTablesAndForKeysThatComeAndGo) {
  constexpr std::int64_t kAtOnce = 1500;
  const Table count = session.ensure("count", {.rows = 1, .cols = 1, .type = Type::i64});
  const Table keyed = session.ensure("keyed", {.kind = Kind::keyed, .cols = 8});
  const Floats ones(kAtOnce * 8, 1);
  const auto keys_of = [](std::int64_t turn) { return Rows::range(turn * kAtOnce, kAtOnce); };
  save_while(
      [&](std::int64_t turn) {
        keyed.add(keys_of(turn + 1), ones);
        keyed.erase(keys_of(turn));
        count.set(std::array{turn + 1});
      },
      [&] {
        const std::int64_t turn = all_of<std::int64_t>(session.open("count"))[0];
        const auto range = [&](std::int64_t first, std::int64_t turns) {
          std::vector<std::uint64_t> keys(turns * kAtOnce);
          std::iota(keys.begin(), keys.end(), first * kAtOnce);
          return keys;
        };
        std::vector<std::uint64_t> keys = session.open("keyed").keys();
        std::ranges::sort(keys);
        EXPECT_TRUE(keys == range(turn, 1) || keys == range(turn, 2) || keys == range(turn + 1, 1));
      });
}

TEST_F(Instant, SplitsNoStepOfSeveralTables) {
  const TableSpec spec = {.rows = 2000, .cols = 16, .optimizer = {"sgd", {{"lr", 1}}}};
  std::vector<std::int64_t> ids(2000);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<std::int64_t> offsets = {0, 2000};
  const std::vector<Feature> features = {{session.ensure("a", spec), {ids, offsets}},
                                         {session.ensure("b", spec), {ids, offsets}}};
  save_while([&](std::int64_t) { pool_step(features, Floats(32, -1)); },
             [&] {
               expect_all_equal("a");
               EXPECT_EQ(all_of(session.open("a")), all_of(session.open("b")));
             });
}

TEST_F(Instant, IsReachedThoughTheWritersChangeMoreThanTheDaemonCanHold) {
  const Table table = session.ensure("t", {.rows = 40'000, .cols = 64});
  const Floats ones(40'000UL * 64, 1);
  const Flag running;
  Child writer([&] {
    for (;; running.raise()) table.add(ones);
  });
  running.await();
  core::checkpoint({engine()}, path("c"), {.most_changes = 1 << 20});
  writer.kill();
  restore(session, path("c"));
  expect_all_equal("t");
}

TEST_F(Instant, OfATablesFirstSaveLacksNoKeyThatCameDuringIt) {
  for (int round = 0; round < 10; ++round) {
    const Table table = session.ensure("t", {.kind = Kind::keyed, .rows = 1 << 19, .cols = 1});
    const Flag running;
    Child writer([&] {
      const Floats ones(256, 1);
      for (std::int64_t first = 0; first < 1 << 19; first += 256, running.raise())
        table.add(Rows::range(first, 256), ones);
    });
    running.await();
    checkpoint(session, path("c"));
    writer.kill();
    restore(session, path("c"));
    const std::vector<std::uint64_t> keys = session.open("t").keys();
    ASSERT_EQ(std::ranges::max(keys) + 1, keys.size());
    session.remove("t");
  }
}

TEST_F(Instant, ADaemonThatIsStoppedInAPauseHoldsNobodyUp) {
  const Table table = session.ensure("t", {.rows = 1, .cols = 2});
  const core::Cluster cluster = engine();
  const auto hold = [&] {
    cluster.ask(
        core::control::Changes{.objects = {{"t", "", {}}}, .aim = core::control::Changes::kStall},
        {});
    ASSERT_FALSE(shard_of("t")->gate()->is_open());
    daemon().stop();
  };
  hold();
  table.add({0}, Floats{1, 1});
  daemon().signal(SIGCONT);
  hold();
  table.add(Floats{1, 1});
  daemon().signal(SIGCONT);
  EXPECT_THAT(all_of(table), Each(2));
}

TEST_F(Instant, WaitsForACallUnlessItsProcessIsStoppedOrDead) {
  const Table table = session.ensure("t", {.rows = 1, .cols = 2});
  const Flag inside;
  Child writer([&] {
    table.add(Floats{1, 1});
    const std::shared_ptr<const core::Shard> shard = shard_of("t");
    const core::Cluster own = engine();
    const core::Caller caller{own.plain()->client(), &own.plain()->control(), {}};
    const core::WholeCall call(shard->gate(), caller);
    inside.raise();
    sleep_forever();
  });
  inside.await();
  const Session hasty = connect({.timeout = 300ms});
  EXPECT_TRUE(fails([&] { checkpoint(hasty, path("c")); }, MVD_TIMEOUT,
                    {"'t'", std::to_string(writer.pid())}));
  table.add(Floats{1, 1});
  writer.stop();
  checkpoint(session, path("c"));
  writer.kill();
  checkpoint(session, path("c"));
  restore(session, path("c"));
  EXPECT_THAT(all_of(session.open("t")), Each(2));
}

TEST_F(Instant, HasOneVersionOfObjectsThatAreReplacedTogether) {
  save_while(
      [&](std::int64_t turn) {
        const Transaction version(session);
        for (const char* name : {"a", "b"}) {
          session.publish(name, {.rows = 20'000, .cols = 64}, Rows::all(),
                          Floats(20'000UL * 64, static_cast<float>(turn + 1)),
                          {.replace = true, .transaction = version});
        }
        version.commit();
      },
      [&] {
        expect_all_equal("a");
        EXPECT_TRUE(all_of(session.open("a")) == all_of(session.open("b")));
      });
}

}  // namespace
}  // namespace mvd::test
