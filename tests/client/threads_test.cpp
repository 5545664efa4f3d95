// The thread budget, and forks.
#include <omp.h>
#include <pthread.h>
#include <sys/resource.h>

#include <thread>

#include "base/resources.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

long threads_now() {
  using Folder = std::filesystem::directory_iterator;
  return std::distance(Folder("/proc/self/task"), Folder());
}

// Each test runs in a child, which starts with one thread whatever ran before.
class Threads : public WithDaemon {
 protected:
  static Table open(unsigned threads = 0) { return connect({.threads = threads}).open("large"); }

  const Table table_ = session.ensure("large", {.rows = 1 << 15, .cols = 64});
  const Floats ones_ = Floats(table_.rows() * table_.cols(), 1);
};

TEST_F(Threads, ASmallCallStartsNone) {
  in_processes(1, [&](int) {
    Floats rows(std::size_t{10} * 64);
    const Table table = open(4);
    table.get(Rows::range(0, 10), rows);
    table.add(Rows::range(0, 10), rows);
    EXPECT_EQ(threads_now(), 1);
  });
}

TEST_F(Threads, ALargeCallUsesItsBudgetAndNoMore) {
  in_processes(1, [&](int) {
    const Table table = open(3);
    EXPECT_TRUE(eventually([&] {
      table.add(ones_);
      return threads_now() >= 3;
    }));
    table.add(ones_);
    EXPECT_EQ(threads_now(), 3);
  });
}

TEST_F(Threads, EightWorkersShareTheCpus) {
  const long share = std::max(1U, core::usable_cpus(core::affinity_cpus()) / 8);
  in_processes(8, [&](int rank) {
    const Group group = session.join({.rank = rank, .ranks = 8});
    table_.add(ones_);
    EXPECT_LE(threads_now(), share);
    group.barrier();
  });
  EXPECT_EQ(stat("large")["sum"], 8 * ones_.size());
}

TEST_F(Threads, AChildAddsAfterItsParentsParallelAdd) {
  in_processes(1, [&](int) {
    const Table table = open(4);
    int adds = 0;
    ASSERT_TRUE(eventually([&] {
      table.add(ones_);
      ++adds;
      return threads_now() == 4;
    }));
    in_processes(2, [&](int) { table.add(ones_); });
    EXPECT_EQ(stat("large")["sum"], (adds + 2) * ones_.size());
  });
}

TEST_F(Threads, AChildAddsAfterItsParentsOwnOpenMp) {
  in_processes(1, [&](int) {
    const int setting = omp_get_max_threads();
    const Table table = open(4);
    std::atomic<int> team = 0;
#pragma omp parallel num_threads(3)
    ++team;
    ASSERT_EQ(team, 3);
    in_processes(1, [&](int) {
      for (int round = 0; round < 5; ++round) table.add(ones_);
      EXPECT_GT(threads_now(), 1);
      EXPECT_EQ(omp_get_max_threads(), setting);
    });
  });
  EXPECT_EQ(stat("large")["sum"], 5 * ones_.size());
}

TEST_F(Threads, AForkInTheMiddleOfOtherThreadsCallsIsHarmless) {
  const Table table = session.ensure("small", {.rows = 1, .cols = 64, .type = Type::i64});
  const std::vector<std::int64_t> ones(64, 1);
  std::int64_t adds = 0;
  {
    const Flag running;
    const std::jthread busy([&](const std::stop_token& token) {
      for (; !token.stop_requested(); ++adds) {
        table.add(ones);
        running.raise();
      }
    });
    running.await();
    in_processes(20, [&](int) { table.add(ones); });
  }
  EXPECT_THAT(all_of<std::int64_t>(table), Each(adds + 20));
}

// Fibers and other languages' threads have stacks as small as this.
TEST_F(Threads, CallsWithRepeatedIdsFitAStackOf128KiB) {
  constexpr std::size_t kIds = 4096;
  Table table = session.ensure("hot", {.rows = 4, .cols = 64, .optimizer = {"sgd", {{"lr", 1}}}});
  const auto work = [](void* argument) -> void* {
    const Table& hot = *static_cast<Table*>(argument);
    std::vector<std::int64_t> ids(kIds);
    for (std::size_t i = 0; i < kIds; ++i) ids[i] = static_cast<std::int64_t>(i % 4);
    Floats rows(kIds * 64, 1);
    hot.add(ids, rows);
    hot.add(ids, rows);
    hot.step(ids, rows);
    hot.get(ids, rows);
    return nullptr;
  };
  in_processes(1, [&](int) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    ASSERT_EQ(pthread_attr_setstacksize(&small, std::size_t{128} << 10), 0);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, &small, work, &table), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&small);
  });
  EXPECT_THAT(all_of(table), Each(kIds / 4));
}

TEST_F(Threads, ACallMakesDoWithTheThreadsThatTheSystemGives) {
  in_processes(1, [&](int) {
    const Table table = open(6);
    open(2).add(ones_);
    const rlimit none = {0, 0};
    ASSERT_TRUE((geteuid() != 0 || setuid(65534) == 0) && setrlimit(RLIMIT_NPROC, &none) == 0);
    for (int round = 0; round < 20; ++round) table.add(ones_);
  });
  EXPECT_EQ(stat("large")["sum"], 21 * ones_.size());
}

}  // namespace
}  // namespace mvd::test
