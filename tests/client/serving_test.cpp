// Readers of a table that is replaced while they run.
#include <csignal>

#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Serving : public WithDaemon {
 protected:
  Serving() {
    for (const int value : {1, 2}) {
      session.ensure("new", {.rows = 100UL * value, .cols = 64, .init = Init::constant(value)});
      save(session, "new", file_of(value));
      session.remove("new");
    }
    replace(1);
  }
  [[nodiscard]] std::string file_of(int value) const {
    return path(std::to_string(value) + ".npy");
  }
  void replace(int value) const { load(session, "t", file_of(value), {}, {.replace = true}); }
};

TEST_F(Serving, APinnedReaderKeepsItsVersionUntilItMoves) {
  Table pinned = session.open("t", Access::pinned);
  EXPECT_EQ(pinned.latest().handle(), pinned.handle());
  EXPECT_TRUE(fails([&] { pinned.add({0}, Floats(64)); }, MVD_READ_ONLY));
  ASSERT_TRUE(ended(run_mvd({"load", "t", file_of(2), "--replace"}), 0));
  EXPECT_TRUE(pinned.outdated());
  EXPECT_THAT(all_of(pinned), Each(1));
  EXPECT_GT(stat()["memory_retired"], 0);
  pinned = pinned.latest();
  EXPECT_EQ(stat()["memory_retired"], 0);
  session.remove("t");
  EXPECT_THAT(all_of(pinned), Each(2));
  EXPECT_TRUE(fails([&] { static_cast<void>(pinned.latest()); }, MVD_NOT_FOUND));
  daemon().kill();
  if (getenv("MVD_ADDRESS") == nullptr) {
    EXPECT_THAT(all_of(pinned), Each(2));
  }
}

TEST_F(Serving, AWriterThatDiesInAReplacedTableDoesNotKeepOutItsReaders) {
  const Table pinned = session.open("t", Access::pinned);
  const Flag inside;
  Child writer([&] {
    add_with_pause(connect_mapped().open("t"), 0, [&] {
      inside.raise();
      sleep_forever();
    });
  });
  inside.await();
  replace(2);
  writer.kill();
  EXPECT_THAT(all_of(pinned), Each(1));
}

TEST_F(Serving, NoRequestFailsOrMixesVersionsAndAStoppedReaderStallsNoOne) {
  const Shared<std::atomic<int>> latest;
  Child reader([&] {
    for (Table table = session.open("t", Access::pinned);; table = table.latest()) {
      const double first = reduce_rows(table, "max", {0});
      ASSERT_EQ(reduce_rows(table, "sum"), first * first * 6400);
      *latest = static_cast<int>(first);
    }
  });
  for (int turn = 0; turn < 40; ++turn) {
    const bool stopped = turn % 2 == 0;
    if (stopped) reader.stop();
    session.open("t").add(Floats(session.open("t").rows() * 64));
    replace(2 - turn % 2);
    reader.signal(SIGCONT);
    ASSERT_TRUE(eventually([&] { return *latest == 2 - turn % 2; }));
  }
  EXPECT_TRUE(reader.running());
}

}  // namespace
}  // namespace mvd::test
