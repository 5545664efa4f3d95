// Multiverso's C++ interface.
#include <multiverso/table/array_table.h>
#include <multiverso/table/kv_table.h>
#include <multiverso/table/matrix.h>

#include <numeric>

#include "client/compat/multiverso_fixture.h"

namespace mvd::test {
namespace {

namespace mv = multiverso;

template <class Option>
auto create_table(const Option& option) {
  return std::unique_ptr<typename Option::WorkerTableType>(mv::MV_CreateTable(option));
}

class MultiversoTables : public Multiverso {
 protected:
  // Two jobs at once, each of whose ranks must see its own job's Adds alone.
  static void expect_two_jobs(const Words& launcher) {
    const auto start = [&](const char* amount) {
      Words command = launcher;
      command.insert(command.end(), {built("multiverso_app"), "-sync=true", amount});
      return std::make_unique<Program>(command);
    };
    const std::array jobs = {start("1"), start("5")};
    for (const auto& [job, sum] : {std::pair{0, "300"}, {1, "1500"}}) {
      const Outcome outcome = jobs[job]->finish();
      EXPECT_TRUE(ended(outcome, 0));
      EXPECT_THAT(outcome.out, AllOf(HasSubstr("[INFO] ["), testing::Not(HasSubstr("not shown"))));
      for (const std::string rank : {"rank 0", "rank 1", "rank 2"})
        EXPECT_THAT(outcome.out, HasSubstr(rank + " of 3: " + sum + " 0 3000\n"));
    }
  }
};

TEST_F(MultiversoTables, AnApplicationRunsUnderMvdRun) {
  expect_two_jobs({built("mvd"), "run", "-n", "3", "--"});
}

TEST_F(MultiversoTables, AnApplicationRunsUnderMpirun) {
  if (!has_mpirun()) GTEST_SKIP() << "Open MPI is not installed";
  expect_two_jobs(mpirun(3));
}

TEST_F(MultiversoTables, EveryFormOfAMatrixCallWorks) {
  for (const char* mode : {"-sync=false", "-sync=true"}) {
    run_job(2, {mode}, [](int) {
      const auto table = create_table(mv::MatrixTableOption<double>(3, 2));
      std::vector<double> all = {1, 2, 3, 4, 5, 6};
      std::vector<mv::integer_t> ids = {2, 0, 2};
      table->Add(all.data(), 6);
      table->Get(1, &all[2], 2);
      all[2] = 3;
      all[3] = 4;
      table->AddAsync(all.data(), 6);
      table->Add(1, all.data(), 2);
      table->AddAsync(1, all.data(), 2);
      table->Add(all.data(), 4, ids.data(), 2);
      table->AddAsync(ids, {&all[4], all.data(), &all[2]}, 2);
      mv::MV_Barrier();
      table->Wait(table->GetAsync(all.data(), 6));
      EXPECT_THAT(all, ElementsAre(12, 20, 16, 24, 38, 48));
      table->Get(all.data(), 6, ids.data(), 3);
      EXPECT_THAT(all, ElementsAre(38, 48, 12, 20, 38, 48));
      table->Wait(table->GetAsync(ids, {&all[2], all.data(), &all[4]}, 2));
      EXPECT_THAT(all, ElementsAre(12, 20, 38, 48, 38, 48));
    });
  }
}

TEST_F(MultiversoTables, IntegerTablesAddWhateverTheUpdater) {
  in_processes(1, [](int) {
    mv::SetCMDFlag<std::string>("updater_type", "sgd");
    mv::MV_Init();
    const auto integers = create_table(mv::ArrayTableOption<int>(1));
    const auto floats = create_table(mv::ArrayTableOption<float>(1));
    int integer = 3;
    float number = 3;
    integers->Add(&integer, 1);
    floats->Add(&number, 1);
    integers->Get(&integer, 1);
    floats->Get(&number, 1);
    EXPECT_EQ(integer, 3);
    EXPECT_EQ(number, -3);
    mv::MV_ShutDown(false);
  });
}

TEST_F(MultiversoTables, ASparseMatrixRefreshesOnlyChangedRows) {
  run_job(2, {}, [](int rank) {
    const auto table = create_table(mv::MatrixOption<float>{4, 1, true, true});
    const auto refreshed = [&](const mv::GetOption* option = nullptr) {
      Floats rows(4, -1);
      table->Get(rows.data(), 4, option);
      mv::MV_Barrier();
      return rows;
    };
    EXPECT_THAT(refreshed(), Each(0));
    Floats delta = {0, 5, 0, 0};
    rank == 0 ? table->Add(delta.data(), 4) : table->Add(3, &delta[1], 1);
    mv::MV_Barrier();
    std::array ids = {3, 0, 3};
    Floats some(3, -1);
    table->Get(some.data(), 3, ids.data(), 3);
    EXPECT_THAT(some, ElementsAre(5, -1, 5));
    EXPECT_THAT(refreshed(), ElementsAre(-1, 5, -1, -1));
    EXPECT_THAT(refreshed(), Each(-1));
    mv::GetOption second_buffer;
    second_buffer.set_worker_id(rank + 2);
    EXPECT_THAT(refreshed(&second_buffer), ElementsAre(0, 5, 0, 5));
    second_buffer.set_worker_id(-1);
    for (int again = 0; again < 2; ++again)
      EXPECT_THAT(refreshed(&second_buffer), ElementsAre(0, 5, 0, 5));
  });
}

TEST_F(MultiversoTables, AKeyValueTableGrowsAndSumsExactly) {
  run_job(3, {}, [](int rank) {
    const auto table = create_table(mv::KVTableOption<int, long long>());
    std::vector<int> keys(9000);
    std::iota(keys.begin(), keys.end(), -4000);
    std::rotate(keys.begin(), keys.begin() + rank * 2000L, keys.end());
    table->Add(keys, std::vector<long long>(keys.begin(), keys.end()));
    EXPECT_THAT(table->raw(), IsEmpty());
    mv::MV_Barrier();
    table->Get(keys);
    table->Get(77777);
    EXPECT_EQ(table->raw().at(77777), 0);
    EXPECT_TRUE(
        std::ranges::all_of(keys, [&](int key) { return table->raw().at(key) == 3LL * key; }));
  });
}

TEST_F(MultiversoTables, AWorkerMayBeAheadOfItsServer) {
  const Flag asking;
  in_processes(2, [&](int rank) {
    init_as(rank, 2, {rank == 0 ? "-ps_role=worker" : "-ps_role=server"});
    if (float value = 0; rank == 0) {
      mv::MatrixWorkerTable<float> table(1, 1);
      asking.raise();
      table.Get(&value, 1);
      EXPECT_THAT(value, AllOf(testing::Ge(2), testing::Lt(3)));
    } else {
      asking.await();
      const mv::MatrixServerTable<float> table(1, 1, 2, 3);
    }
    mv::MV_ShutDown();
  });
}

TEST_F(MultiversoTables, ARankThatHasShutDownIsNotWaitedForInVain) {
  const auto while_the_server_shuts_down = [](const std::function<void(float*)>& call) {
    const Child server([] {
      init_as(1, 2, {"-ps_role=server"});
      mv::MV_ShutDown();
    });
    return outcome_of([&] {
      init_as(0, 2, {"-ps_role=worker"});
      call(Floats(1).data());
    });
  };
  EXPECT_TRUE(ended(
      while_the_server_shuts_down([](float* data) { mv::ArrayWorker<float>(1).Get(data, 1); }), 1,
      {"no server table"}));
  EXPECT_TRUE(ended(while_the_server_shuts_down([](float* data) { mv::MV_Aggregate(data, 1); }), 1,
                    {"rank 1 is at a barrier"}));
}

TEST_F(MultiversoTables, AggregateSumsOverAllRanks) {
  run_job(3, {"-ma=true"}, [](int rank) {
    std::vector<double> many(70'001);
    std::iota(many.begin(), many.end(), rank);
    mv::MV_Aggregate(many.data(), 70'001);
    for (std::size_t i = 0; i < many.size(); ++i) ASSERT_EQ(many[i], 3 * i + 3);
    std::array<char, 2> letters = {static_cast<char>(rank), 40};
    mv::MV_Aggregate(letters.data(), 2);
    EXPECT_THAT(letters, ElementsAre(3, 120));
    mv::MV_Aggregate<float>(nullptr, 0);
  });
  const auto aggregate = [](int rank) {
    init_as(rank, 2);
    Floats values(2);
    mv::MV_Aggregate(values.data(), rank + 1);
  };
  const Program other({"true"}, [&] { aggregate(1); });
  EXPECT_TRUE(ended(outcome_of([&] { aggregate(0); }), 1, {"rank 1 asks for the sum of 2 f32"}));
}

TEST_F(MultiversoTables, MisuseSaysWhyAndExitsWithOne) {
  const auto after_init = [](const Words& flags, const std::function<void(float*)>& misuse) {
    return outcome_of([&] {
      init_as(0, 1, flags);
      misuse(Floats(4).data());
    });
  };
  EXPECT_TRUE(
      ended(after_init({"-ma=true"}, [](float*) { create_table(mv::ArrayTableOption<int>(1)); }), 1,
            {"-ma=true"}));
  EXPECT_TRUE(ended(after_init({}, [](float* data) { mv::ArrayWorker<float>(1).Get(data, 1); }), 1,
                    {"no server table"}));
  const auto mismatch = [](float* data) {
    const mv::MatrixServerTable<float> server(2, 2);
    mv::MatrixWorkerTable<float>(4, 1).Get(data, 4);
  };
  EXPECT_TRUE(ended(after_init({}, mismatch), 1, {"4 x 1", "2 x 2"}));
  const auto too_few = [](float* data) {
    create_table(mv::MatrixTableOption<float>(2, 1))->Get({0, 1}, {data}, 1);
  };
  EXPECT_TRUE(ended(after_init({}, too_few), 1, {"2 row ids", "1 buffers"}));
  EXPECT_TRUE(ended(after_init({}, [](const float* data) { CHECK(data[0] > 1) }), 1,
                    {"[FATAL]", "Check failed: data[0] > 1"}));
}

TEST_F(MultiversoTables, TheLogHasLevelsAndCanGoToStandardError) {
  const Outcome outcome = outcome_of([] {
    mv::Log::ResetLogLevel(mv::LogLevel::Debug);
    mv::Log::Debug("one %d\n", 1);
    mv::MV_SetFlag("logtostderr", true);
    mv::Log::ResetLogLevel(mv::LogLevel::Error);
    mv::Log::Info("two\n");
    mv::Log::Error("three %s\n", "3");
  });
  EXPECT_THAT(outcome.out, testing::MatchesRegex(R"(\[DEBUG\] \[[-0-9: ]+\] one 1.)"));
  EXPECT_THAT(outcome.err, testing::MatchesRegex(R"(\[ERROR\] \[[-0-9: ]+\] three 3.)"));
}

}  // namespace
}  // namespace mvd::test
