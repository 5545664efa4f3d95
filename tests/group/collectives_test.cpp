#include <cmath>
#include <csignal>
#include <cstring>
#include <deque>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "group/roster.h"
#include "support/targets.h"

namespace mvd::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

Group join_job(int rank, int ranks) { return connect({.job = "job"}).join({rank, ranks}); }

// Floats of many sizes, so that the order of a sum shows in its bits.
template <class T>
std::vector<T> values_of_rank(int rank, std::size_t count) {
  std::mt19937_64 random(count * 1000 + rank);
  std::vector<T> values(count);
  for (T& value : values) {
    const std::uint64_t bits = random();
    value =
        std::is_integral_v<T>
            ? static_cast<T>(bits)
            : static_cast<T>(
                  std::ldexp(static_cast<std::int32_t>(bits), static_cast<int>(bits >> 60)) / 3);
  }
  return values;
}

template <class T>
T by_the_book(Reduction reduction, T a, T b) {
  if (reduction == Reduction::min) return std::min(a, b);
  if (reduction == Reduction::max) return std::max(a, b);
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(reduction == Reduction::sum ? x + y : x | y);
  }
  return static_cast<T>(a + b);
}

template <class T>
void expect_allreduce(const Group& group, Reduction reduction, std::size_t count) {
  std::vector<T> expected = values_of_rank<T>(0, count);
  for (int rank = 1; rank < group.size(); ++rank) {
    const std::vector<T> theirs = values_of_rank<T>(rank, count);
    for (std::size_t i = 0; i < count; ++i)
      expected[i] = by_the_book(reduction, expected[i], theirs[i]);
  }
  std::vector<T> values = values_of_rank<T>(group.rank(), count);
  group.allreduce(values, reduction);
  EXPECT_TRUE(values == expected) << count << " of " << sizeof(T) << " bytes, reduction "
                                  << static_cast<int>(reduction);
}

template <class... T>
void expect_allreduce_of_types(const Group& group, Reduction reduction, std::size_t count) {
  (expect_allreduce<T>(group, reduction, count), ...);
}

void expect_broadcast_and_allgather(const Group& group, std::size_t bytes) {
  const int root = static_cast<int>(bytes % group.size());
  const Bytes whole = values_of_rank<std::uint8_t>(root, bytes);
  Bytes data = group.rank() == root ? whole : Bytes(bytes);
  group.broadcast(data, root);
  EXPECT_TRUE(data == whole) << "broadcast of " << bytes;

  // Rank 0's share is empty, and the later ones grow.
  const auto edge = [&](std::size_t rank) {
    return bytes * (rank * rank - rank) / (group.size() * (group.size() - 1UL));
  };
  const std::size_t first = edge(group.rank());
  const std::size_t count = edge(group.rank() + 1) - first;
  std::ranges::fill(data, 0);
  std::copy_n(whole.data() + first, count, data.data() + first);
  group.allgather(data, first, count);
  EXPECT_TRUE(data == whole) << "allgather of " << bytes;
}

using AllreduceLoops = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(, AllreduceLoops, OnEachTarget::targets(), OnEachTarget::name);

TEST_P(AllreduceLoops, EveryTypeAndReductionGivesTheBitsOfALoopInOrderOfRank) {
  in_processes(3, [](int rank) {
    const Group group = join_job(rank, 3);
    for (const std::size_t count : {0, 1, 5, 33, 500, 2111}) {
      for (const Reduction reduction :
           {Reduction::sum, Reduction::min, Reduction::max, Reduction::bit_or}) {
        expect_allreduce_of_types<std::int8_t, std::uint8_t, std::int32_t, std::uint32_t,
                                  std::int64_t, std::uint64_t>(group, reduction, count);
        if (reduction != Reduction::bit_or)
          expect_allreduce_of_types<float, double>(group, reduction, count);
      }
    }
    for (const Reduction reduction : {Reduction::min, Reduction::max}) {
      Floats values(99, 1);
      for (std::size_t i = rank; i < values.size(); i += 3) values[i] = NAN;
      group.allreduce(values, reduction);
      EXPECT_THAT(values, Each(testing::IsNan()));
    }
  });
}

using Collectives = WithDaemon;

TEST_F(Collectives, AnyLengthPassesThroughTheMailboxes) {
  for (const int ranks : {2, 5}) {
    in_processes(ranks, [&](int rank) {
      const Group group = join_job(rank, ranks);
      const std::size_t mailbox = core::Roster::mailbox_bytes(ranks);
      std::mt19937 random(ranks);
      for (const std::size_t edge : {32UL, 64UL, 1024UL, mailbox, 2 * mailbox, 7 * mailbox / 2}) {
        for (const std::size_t bytes : {edge, edge + 1, edge - random() % 32}) {
          expect_allreduce<float>(group, Reduction::sum, (bytes + 3) / 4);
          expect_broadcast_and_allgather(group, bytes);
        }
      }
      expect_allreduce<std::uint8_t>(group, Reduction::max, mailbox + 1);
      expect_broadcast_and_allgather(group, 0);
    });
  }
}

TEST_F(Collectives, ThreadsCanBeRanksAndOutnumberTheMailboxesPieces) {
  constexpr int kRanks = 70;
  ASSERT_LT(core::Roster::mailbox_bytes(kRanks), kRanks * 1024);
  std::deque<std::jthread> threads;
  for (int rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      const Group group = session.join({rank, kRanks});
      for (const int count : {3, 100, 30'001}) {
        std::vector<int> values(count);
        std::iota(values.begin(), values.end(), rank);
        group.allreduce(values);
        for (int i = 0; i < count; ++i)
          ASSERT_EQ(values[i], kRanks * i + kRanks * (kRanks - 1) / 2);
      }
      expect_broadcast_and_allgather(group, 1000);
    });
  }
}

TEST_F(Collectives, OneRankKeepsItsValues) {
  const Group group = session.join();
  Floats values = {1, 2};
  group.allreduce(values);
  group.broadcast(values, 0);
  group.allgather(values, 0, 2);
  EXPECT_THAT(values, ElementsAre(1, 2));
  EXPECT_TRUE(
      fails([&] { group.allreduce(values, Reduction::bit_or); }, MVD_INVALID, {"integers"}));
  EXPECT_TRUE(fails([&] { group.broadcast(values, 1); }, MVD_INVALID, {"no rank 1"}));
  EXPECT_TRUE(fails([&] { group.allgather(values, 0, 1); }, MVD_MISMATCH, {"4 of the 8"}));
}

TEST_F(Collectives, RanksThatDisagreeAllFailAndCanGoOn) {
  in_processes(3, [](int rank) {
    const Group group = join_job(rank, 3);
    const bool odd = rank == 2;
    Floats many(100'000, 1);
    std::vector<int> whole(many.size());
    const auto all_fail = [&](const std::function<void()>& call, const Words& parts,
                              mvd_status odd_status = MVD_MISMATCH) {
      EXPECT_TRUE(fails(call, odd ? odd_status : MVD_MISMATCH,
                        odd && odd_status != MVD_MISMATCH ? Words{} : parts));
      EXPECT_EQ(std::ranges::count(many, 1), many.size());
      expect_allreduce<float>(group, Reduction::sum, 1000);
    };
    all_fail([&] { group.allreduce(std::span(many).first(odd ? 0 : many.size())); },
             {"rank 2", "sum of 0 f32", "sum of 100000 f32"});
    all_fail([&] { odd ? group.allreduce(whole) : group.allreduce(many); }, {"i32", "f32"});
    all_fail([&] { group.allreduce(many, odd ? Reduction::max : Reduction::sum); },
             {"maximum", "sum"});
    all_fail([&] { group.broadcast(many, odd ? 1 : 0); }, {"from rank 1", "from rank 0"});
    all_fail([&] { odd ? group.broadcast(many, 0) : group.allreduce(many); }, {"broadcast", "sum"});
    all_fail([&] { group.allgather(many, 0, 5); }, {"rank 1 starts at byte 0"});
    all_fail([&] { group.allgather(many, rank, 1); }, {"fill 12 of the 400000"});
    all_fail([&] { group.allreduce(many, odd ? Reduction::bit_or : Reduction::sum); },
             {"rank 2", "invalid"}, MVD_INVALID);
    all_fail([&] { group.broadcast(many, odd ? -1 : 0); }, {"rank 2", "invalid"}, MVD_INVALID);
    all_fail([&] { group.allgather(many, odd ? SIZE_MAX / 4 + 1 : 0, 1); }, {"invalid"},
             MVD_INVALID);
    EXPECT_TRUE(
        fails([&] { group.allreduce(many, Reduction::bit_or); }, MVD_INVALID, {"integers"}));
    all_fail([&] { group.allreduce(many, Reduction::sum, Timeout(odd ? NAN : 60)); }, {"invalid"},
             MVD_INVALID);
    EXPECT_EQ(mvd_allreduce(group.handle(), MVD_REDUCE_SUM, MVD_F32, nullptr, 1, 60), MVD_INVALID);
    EXPECT_EQ(mvd_allreduce(group.handle(), MVD_REDUCE_SUM, 8, many.data(), 1, 60), MVD_INVALID);
    EXPECT_EQ(mvd_allreduce(group.handle(), 4, MVD_F32, many.data(), 1, 60), MVD_INVALID);
    EXPECT_EQ(mvd_allreduce(group.handle(), 0, MVD_F32, many.data(), SIZE_MAX / 4 + 2, 60),
              MVD_LIMIT);
  });
}

TEST_F(Collectives, ABarrierAgainstACollectiveFailsBoth) {
  in_processes(2, [&](int rank) {
    const Group group = join_job(rank, 2);
    Floats values(1);
    EXPECT_TRUE(fails([&] { rank == 0 ? group.barrier() : group.allreduce(values); }, MVD_MISMATCH,
                      {"rank 0 is at a barrier, and rank 1 in a collective"}));
    EXPECT_TRUE(fails([&] { group.allreduce(values); }, MVD_MISMATCH, {"earlier"}));
  });
}

TEST_F(Collectives, ARankKilledInsideAnAllreduceIsNamedToTheOthers) {
  std::mt19937 random(23);
  for (int trial = 0; trial < 12; ++trial) {
    const Flag running;
    const auto sum_for_ever = [&](int rank) {
      const Group group = connect({.job = std::to_string(trial)}).join({rank, 3});
      for (Floats values;; running.raise()) {
        values.assign(trial % 2 == 0 ? 2 : 100'000, 1);
        group.allreduce(values);
        ASSERT_EQ(values.front() + values.back(), 6);
      }
    };
    const int victim = trial % 3;
    Child killed([&] { sum_for_ever(victim); });
    std::deque<Child> others;
    for (const int rank : {(victim + 1) % 3, (victim + 2) % 3}) {
      others.emplace_back([&, rank] {
        EXPECT_TRUE(fails([&] { sum_for_ever(rank); }, MVD_PEER_DIED,
                          {"rank " + std::to_string(victim), "died"}));
      });
    }
    running.await();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    killed.kill();
    for (Child& other : others) EXPECT_EQ(other.wait(), 0);
  }
}

TEST_F(Collectives, TheFirstLossIsNamedAndNotThoseThatItCaused) {
  Child killed([] {
    const Group group = join_job(2, 3);
    sleep_forever();
  });
  Child follower([] { EXPECT_TRUE(fails([] { join_job(0, 3).barrier(); }, MVD_PEER_DIED)); });
  const Group group = join_job(1, 3);
  killed.kill();
  EXPECT_EQ(follower.wait(), 0);
  Floats values(1);
  EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_PEER_DIED, {"rank 2"}));
  EXPECT_TRUE(fails([&] { group.allreduce(values); }, MVD_PEER_DIED, {"rank 2"}));
}

TEST_F(Collectives, ARankThatHasLeftIsNamed) {
  in_processes(2, [](int rank) {
    const Group group = join_job(rank, 2);
    Floats values(1);
    if (rank == 1) return;
    EXPECT_TRUE(fails([&] { group.allreduce(values); }, MVD_PEER_DIED, {"rank 1", "has left"}));
  });
}

TEST_F(Collectives, AnAbsentRankIsNamedAtTheDeadlineAndDoesNotWaitInItsTurn) {
  const Shared<std::atomic<int>> done;
  in_processes(3, [&](int rank) {
    const Group group = join_job(rank, 3);
    Floats values(100'000);
    if (rank == 1) {
      ASSERT_TRUE(eventually([&] { return *done == 2; }));
      EXPECT_TRUE(fails([&] { group.allreduce(values); }, MVD_PEER_DIED, {"rank 0", "gave up"}));
    } else {
      EXPECT_TRUE(
          fails([&] { group.allreduce(values, Reduction::sum, 1s); }, MVD_TIMEOUT, {"rank 1 of"}));
      EXPECT_TRUE(fails([&] { group.broadcast(values, 0); }, MVD_TIMEOUT, {"earlier collective"}));
    }
    ++*done;
    EXPECT_TRUE(eventually([&] { return *done == 3; }));
  });
}

TEST_F(Collectives, AWaiterSleepsUntilItIsWokenCancelledOrLosesTheDaemon) {
  const Shared<std::atomic<int>> sums;
  Child waiter([&] {
    const Group group = join_job(1, 2);
    Floats values(1);
    group.allreduce(values);
    ++*sums;
    EXPECT_TRUE(fails([&] { group.allreduce(values); }, MVD_STALE, {"daemon"}));
  });
  const Group group = join_job(0, 2);
  EXPECT_TRUE(eventually([&] {
    std::string place;
    std::ifstream("/proc/" + std::to_string(waiter.pid()) + "/stat") >> place >> place >> place;
    return place == "S";
  }));
  Floats values(1);
  group.allreduce(values);
  ASSERT_TRUE(eventually([&] { return *sums == 1; }));

  std::jthread idle([&, other = connect({.job = "other"})] {
    const Group late = other.join({1, 2});
    EXPECT_EQ(waiter.wait(), 0);
  });
  const Session cancelled = connect({.job = "other"});
  const Group other = cancelled.join({0, 2});
  cancelled.cancel();
  EXPECT_TRUE(fails([&] { other.allreduce(values); }, MVD_CANCELLED));
  daemon().signal(SIGTERM);
  EXPECT_EQ(daemon().wait(), 0);
}

TEST(Mailboxes, TakeBoundedMemoryForAnyNumberOfRanks) {
  for (std::size_t ranks = 1; ranks <= core::kMaxRanks; ++ranks)
    ASSERT_LT(core::Roster::segment_bytes(ranks), (ranks <= 1024 ? 9 : 33) << 20) << ranks;
}

}  // namespace
}  // namespace mvd::test
