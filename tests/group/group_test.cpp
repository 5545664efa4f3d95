#include <csignal>
#include <deque>
#include <thread>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Groups : public WithDaemon {
 protected:
  static Group join(int rank, int ranks, const std::string& job = "job", Timeout timeout = {}) {
    return connect({.job = job, .timeout = timeout}).join({.rank = rank, .ranks = ranks});
  }

  // No rank may see another's round before, or after, its own.
  void count_in_step(const Group& group) {
    for (int round = 1; round <= 300; ++round) {
      counter_.add(Floats{1});
      group.barrier();
      ASSERT_THAT(all_of(counter_), ElementsAre(round * group.size()));
      group.barrier();
    }
  }

  const Table counter_ = session.ensure("counter", {.kind = Kind::array, .rows = 1});
};

TEST_F(Groups, WithNoLauncherAProcessIsRankZeroOfOne) {
  const Group group = session.join();
  EXPECT_EQ(group.rank(), 0);
  EXPECT_EQ(group.size(), 1);
  count_in_step(group);
}

TEST_F(Groups, ABarrierKeepsProcessesInStep) {
  in_processes(5, [&](int rank) { count_in_step(join(rank, 5)); });
}

TEST_F(Groups, ThreadsOfOneSessionCanBeRanks) {
  std::deque<std::jthread> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    ranks.emplace_back([this, rank] { count_in_step(session.join({.rank = rank, .ranks = 3})); });
  }
}

TEST_F(Groups, AMissingRankIsNamedWithTheAddress) {
  in_processes(2, [&](int rank) {
    EXPECT_TRUE(
        fails([&] { join(rank, 3, "job", 1s); }, MVD_TIMEOUT, {"rank 2 did not join", socket()}));
  });
}

TEST_F(Groups, TwoJobsShareNoRanks) {
  in_processes(4, [&](int number) {
    const Group group = join(number % 2, 2, number < 2 ? "one" : "two");
    for (int round = 0; round < (number < 2 ? 3 : 50); ++round) group.barrier();
    EXPECT_EQ(group.size(), 2);
  });
}

TEST_F(Groups, ASecondClaimToALiveRankIsRefused) {
  Child other([] {
    const Group group = join(1, 2);
    sleep_forever();
  });
  const Group group = join(0, 2);
  EXPECT_TRUE(fails([] { join(1, 2); }, MVD_CONFLICT, {"rank 1", std::to_string(other.pid())}));
}

TEST_F(Groups, RanksMustAgreeOnTheSize) {
  const Flag refused;
  const auto claim = [&](int rank, int ranks) {
    if (fails([&] { join(rank, ranks); }, MVD_MISMATCH, {"2", "3", "joined first"}))
      refused.raise();
  };
  const Child one([&] { claim(0, 2); });
  const Child other([&] { claim(1, 3); });
  EXPECT_TRUE(eventually([&] { return refused.raised(); }));
}

TEST_F(Groups, ImpossibleRanksAreRefused) {
  EXPECT_TRUE(fails([] { join(2, 2); }, MVD_INVALID, {"rank 2", "of 2"}));
  EXPECT_TRUE(fails([] { join(-1, 2); }, MVD_INVALID, {"rank -1"}));
  EXPECT_TRUE(fails([] { join(0, -3); }, MVD_INVALID, {"-3"}));
  EXPECT_TRUE(fails([] { join(1, 0); }, MVD_INVALID, {"without the number of ranks"}));
  EXPECT_TRUE(fails([] { join(0, 1 << 30); }, MVD_LIMIT, {"4096"}));
}

TEST_F(Groups, ARankThatLeftIsNotWaitedFor) {
  in_processes(3, [&](int rank) {
    const Group group = join(rank, 3);
    for (int round = 0; round < 10 * rank; ++round) group.barrier(30s);
  });
}

TEST_F(Groups, ARankKilledInABarrierIsNamed) {
  const Flag waiting;
  Child victim([&] {
    const Group group = join(2, 3);
    EXPECT_TRUE(fails([&] { group.barrier(1ms); }, MVD_TIMEOUT));
    waiting.raise();
    group.barrier();
  });
  in_processes(2, [&](int rank) {
    const Group group = join(rank, 3);
    if (rank == 0) {
      waiting.await();
      victim.signal(SIGKILL);
      ASSERT_TRUE(eventually([] { return stat()["workers"].size() <= 3; }));
    }
    EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_PEER_DIED, {"rank 2", "died"}));
  });
}

TEST_F(Groups, ARankThatThrowsFailsTheOthersBarrier) {
  const Child thrower([] {
    try {
      const Group group = join(1, 2);
      throw std::runtime_error("no more input");
    } catch (const std::runtime_error&) {
      sleep_forever();
    }
  });
  const Group group = join(0, 2);
  EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_PEER_DIED, {"rank 1", "failed"}));
}

TEST_F(Groups, ABarrierGoesOnAfterATimeoutOrACancellation) {
  const Flag go;
  Child late([&] {
    const Group group = session.join({.rank = 1, .ranks = 2});
    go.await();
    counter_.add(Floats{1});
    group.barrier();
  });
  const Group group = session.join({.rank = 0, .ranks = 2});
  EXPECT_TRUE(fails([&] { group.barrier(20ms); }, MVD_TIMEOUT, {"rank 1"}));
  session.cancel();
  EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_CANCELLED));
  session.resume();
  go.raise();
  group.barrier();
  EXPECT_THAT(all_of(counter_), ElementsAre(1));
  EXPECT_EQ(late.wait(), 0);
}

TEST_F(Groups, AThreadsCheckIsCalledUntilItEndsTheWait) {
  const Child idle([] {
    const Group group = join(1, 2);
    sleep_forever();
  });
  const Group group = join(0, 2);
  int calls = 0;
  mvd_check_waits([](void* count) { return ++*static_cast<int*>(count) >= 3 ? 1 : 0; }, &calls);
  EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_CANCELLED));
  mvd_check_waits(nullptr, nullptr);
  EXPECT_GE(calls, 3);
  EXPECT_TRUE(fails([&] { group.barrier(100ms); }, MVD_TIMEOUT));
}

TEST_F(Groups, ABarrierEndsWhenTheDaemonDoes) {
  const Child idle([] {
    const Group group = join(1, 2);
    sleep_forever();
  });
  const Group group = join(0, 2);
  daemon().signal(SIGTERM);
  EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_STALE, {"daemon"}));
  EXPECT_EQ(daemon().wait(), 0);
}

TEST_F(Groups, AForkedChildCannotActAsItsParentsRank) {
  const Child idle([] {
    const Group group = join(1, 2);
    sleep_forever();
  });
  std::optional<Group> group = join(0, 2);
  in_processes(1, [&](int) {
    EXPECT_TRUE(fails([&] { group->barrier(); }, MVD_INVALID, {"forked"}));
    group.reset();
  });
  EXPECT_TRUE(fails([] { join(0, 2); }, MVD_CONFLICT)) << "the child gave up the parent's seat";
}

TEST_F(Groups, ADeadlineInThePastDoesNotWait) {
  const Child idle([] {
    const Group group = join(1, 2);
    sleep_forever();
  });
  const Group group = join(0, 2);
  EXPECT_TRUE(fails([&] { group.barrier(-1s); }, MVD_TIMEOUT, {"rank 1"}));
}

TEST_F(Groups, AJoinThatTheDaemonAnswersTooLateCanBeRepeated) {
  const Session hasty = connect({.job = "job", .timeout = 1s});
  daemon().stop();
  EXPECT_TRUE(fails([&] { (void)hasty.join({.rank = 0, .ranks = 2}); }, MVD_TIMEOUT));
  daemon().signal(SIGCONT);
  EXPECT_TRUE(eventually([&] {
    return fails([&] { (void)hasty.join({.rank = 0, .ranks = 2}); }, MVD_TIMEOUT, {"rank 1"});
  }));
  in_processes(2, [&](int rank) { count_in_step(join(rank, 2)); });
}

}  // namespace
}  // namespace mvd::test
