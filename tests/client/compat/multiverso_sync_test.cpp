// Multiverso's -sync=true.
#include <multiverso/table/array_table.h>

#include <random>
#include <thread>

#include "client/compat/multiverso_fixture.h"

namespace mvd::test {
namespace {

// A table of one number.
class Counter {
 public:
  int get() {
    int value = -1;
    table->Get(&value, 1);
    return value;
  }
  void add(int value) { table->Add(&value, 1); }
  int add_async(int value) {
    const int id = table->AddAsync(&value, 1);
    *static_cast<volatile int*>(&value) = -1000;  // a held Add must have its own copy
    return id;
  }

  const std::unique_ptr<multiverso::ArrayWorker<int>> table{
      multiverso::MV_CreateTable(multiverso::ArrayTableOption<int>(1))};
};

class MultiversoSync : public Multiverso {
 protected:
  static void in_sync(int ranks, const std::function<void(int)>& body) {
    run_job(ranks, {"-sync=true"}, body);
  }
  static void dawdle() { std::this_thread::sleep_for(20ms); }
};

TEST_F(MultiversoSync, EveryWorkersNthGetIsTheSame) {
  in_sync(3, [](int rank) {
    Counter first;
    Counter second;
    std::mt19937 random(rank);
    for (int step = 0; step < 150; ++step) {
      if (random() % 16 == 0) std::this_thread::sleep_for(1ms);
      int value = -1;
      const int id = first.table->GetAsync(&value, 1);
      EXPECT_EQ(second.get(), 6 * step);
      first.table->Wait(id);
      EXPECT_EQ(value, 3 * step);
      random() % 2 == 0 ? first.add(1) : static_cast<void>(first.add_async(1));
      second.add_async(rank + 1);
    }
  });
}

TEST_F(MultiversoSync, UnequalStepCountsFinishAndKeepTheLeaversAdds) {
  in_sync(3, [](int rank) {
    Counter counter;
    const std::array steps = {0, 2, 5};
    for (int step = 0; step < steps[rank]; ++step) {
      if (rank == 2) dawdle();  // so that rank 1 shuts down with an Add held
      EXPECT_EQ(counter.get(), std::min(step, 2) + step);
      counter.add_async(1);
    }
  });
}

TEST_F(MultiversoSync, AnAddWaitsForTheSlowestGet) {
  const Flag added;
  in_sync(2, [&](int rank) {
    Counter counter;
    if (rank == 1) dawdle();
    EXPECT_FALSE(added.raised());
    EXPECT_EQ(counter.get(), 0);
    if (rank == 1) return;
    counter.table->Wait(counter.add_async(1));
    added.raise();
  });
}

TEST_F(MultiversoSync, ABarrierNeitherReleasesAHeldAddNorWaitsForIt) {
  in_sync(2, [](int rank) {
    Counter counter;
    if (rank == 0) {
      counter.get();
      counter.add_async(5);
    }
    multiverso::MV_Barrier();
    if (rank == 1) {
      EXPECT_EQ(counter.get(), 0);
    }
    multiverso::MV_Barrier();
    if (rank == 1) {
      EXPECT_EQ(counter.get(), 5) << "the Add was free to pass, and the barrier did not flush it";
    }
  });
}

TEST_F(MultiversoSync, ShutDownEndsAWaitInBothDirections) {
  in_sync(2, [](int rank) {
    Counter counter;
    if (rank == 0) {
      counter.get();
      counter.add_async(5);
    } else {
      counter.add(1);
      EXPECT_EQ(counter.get(), 1);
    }
  });
}

TEST_F(MultiversoSync, AGetHeldAtShutDownHasNoLaterAdd) {
  in_processes(2, [](int rank) {
    init_as(rank, 2, {"-sync=true"});
    Counter counter;
    if (rank == 1) dawdle();
    counter.add(1);
    int value = -1;
    counter.table->GetAsync(&value, 1);
    counter.add_async(10);
    multiverso::MV_ShutDown();
    EXPECT_EQ(value, 2);
    EXPECT_EQ(multiverso::MV_Rank(), rank);
  });
}

TEST_F(MultiversoSync, AFatalErrorExitsEvenIfADestructorShutsDown) {
  const Outcome outcome = outcome_of([] {
    init_as(0, 1, {"-sync=true", "-updater_type=adagrad"});
    std::atexit([] { multiverso::MV_ShutDown(); });
    multiverso::AddOption option;
    option.set_rho(-1);
    const float delta = 1;
    multiverso::MV_CreateTable(multiverso::ArrayTableOption<float>(1))->Add(&delta, 1, &option);
  });
  EXPECT_TRUE(ended(outcome, 1, {"rho is negative"}));
}

TEST_F(MultiversoSync, BarriersGoOnWithoutARankThatShutsDown) {
  in_sync(2, [](int rank) {
    Counter counter;
    for (int step = 1; step <= 1 + 3 * rank; ++step) {
      counter.add(1);
      multiverso::MV_Barrier();
      EXPECT_EQ(counter.get(), 1 + step);
    }
  });
}

TEST_F(MultiversoSync, AWorkerThatDiesIsNamed) {
  const Child other([] {
    init_as(1, 2, {"-sync=true"});
    const Counter counter;
    _exit(0);
  });
  const Outcome outcome = outcome_of([] {
    init_as(0, 2, {"-sync=true"});
    Counter counter;
    counter.add(1);
    counter.get();
  });
  EXPECT_TRUE(ended(outcome, 1, {"Get", "rank 1", "died"}));
}

}  // namespace
}  // namespace mvd::test
