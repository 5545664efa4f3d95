#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Clocks : public WithDaemon {
 protected:
  static Group join_as(int rank, int ranks) { return connect({.job = "job"}).join({rank, ranks}); }

  static void tick(const Clock& clock, int times) {
    for (int i = 0; i < times; ++i) clock.tick();
  }
};

TEST_F(Clocks, StalenessTwoLetsARankGetTwoAhead) {
  const Flag held;
  in_processes(2, [&](int rank) {
    const Group group = join_as(rank, 2);
    const Clock clock = group.clock();
    if (rank == 0) {
      tick(clock, 2);
      clock.wait(2, 0s);
      clock.tick();
      EXPECT_TRUE(
          fails([&] { clock.wait(2, 20ms); }, MVD_TIMEOUT, {"rank 1", "reach 1 on clock 0"}));
      group.clock(1).wait(0, 0s);
      held.raise();
      clock.wait(2);
      EXPECT_EQ(clock.ticks(1), 1);
    } else {
      held.await();
      std::this_thread::sleep_for(5ms);
      clock.tick();
      EXPECT_EQ(clock.ticks(0), 3);
    }
    group.barrier();
  });
}

TEST_F(Clocks, BoundHowStaleAReadIs) {
  const Table steps = session.ensure("steps", {.kind = Kind::array, .rows = 3, .type = Type::i32});
  in_processes(3, [&](int rank) {
    const Clock clock = join_as(rank, 3).clock();
    for (int step = 0; step < 200; ++step) {
      clock.wait(2);
      EXPECT_THAT(all_of<int>(steps), Each(AllOf(testing::Ge(step - 2), testing::Le(step + 3))));
      if (step % 20 == rank) std::this_thread::sleep_for(1ms);
      steps.add({rank}, std::array{1});
      clock.tick();
    }
  });
}

TEST_F(Clocks, TwoTicksAStepMakeEveryReadTheSame) {
  const Table total = session.ensure("total", {.kind = Kind::array, .rows = 1, .type = Type::i32});
  in_processes(3, [&](int rank) {
    const Clock clock = join_as(rank, 3).clock();
    for (int step = 0; step < 200; ++step) {
      clock.wait();
      if (step % 20 == rank) std::this_thread::sleep_for(1ms);
      EXPECT_EQ(all_of<int>(total)[0], 3 * step);
      clock.tick();
      clock.wait();
      total.add(std::array{1});
      clock.tick();
    }
  });
}

TEST_F(Clocks, DoNotWaitForARankThatLeftOrRetired) {
  in_processes(3, [&](int rank) {
    const Group group = join_as(rank, 3);
    if (rank == 1) return;
    if (rank == 2) group.clock().retire();
    if (rank == 0) tick(group.clock(), 5);
    group.clock().wait();
    group.barrier();
    EXPECT_EQ(group.clock().ticks(2), 0);
  });
}

TEST_F(Clocks, NameADeadRankOnceItIsNeeded) {
  Child other([] {
    const Group group = join_as(1, 2);
    group.clock().tick();
    sleep_forever();
  });
  const Clock clock = join_as(0, 2).clock();
  clock.tick();
  clock.wait();
  other.kill();
  clock.tick();
  EXPECT_TRUE(fails([&] { clock.wait(); }, MVD_PEER_DIED, {"rank 1"}));
  clock.wait(1);
}

TEST_F(Clocks, RefuseBadNumbersAndForkedChildren) {
  const Group group = session.join();
  EXPECT_TRUE(fails([&] { group.clock(MVD_CLOCKS).tick(); }, MVD_INVALID, {"clock 4"}));
  EXPECT_TRUE(fails([&] { group.clock(-1).wait(); }, MVD_INVALID, {"clock -1"}));
  EXPECT_TRUE(fails([&] { group.clock().wait(-1); }, MVD_INVALID, {"negative"}));
  EXPECT_TRUE(fails([&] { (void)group.clock().ticks(1); }, MVD_INVALID, {"rank 1"}));
  in_processes(
      1, [&](int) { EXPECT_TRUE(fails([&] { group.clock().tick(); }, MVD_INVALID, {"forked"})); });
}

}  // namespace
}  // namespace mvd::test
