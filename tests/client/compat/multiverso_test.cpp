// The C calls, the flags and the updaters.
#include <multiverso/c_api.h>

#include <cmath>

#include "client/compat/multiverso_fixture.h"

namespace mvd::test {
namespace {

TEST_F(Multiverso, RunsAloneAsWorkerZeroOfOne) {
  in_processes(1, [](int) {
    int argc = 1;
    MV_Init(&argc, nullptr);
    EXPECT_EQ(MV_NumWorkers(), 1);
    EXPECT_EQ(MV_WorkerId(), 0);
    EXPECT_EQ(MV_ServerId(), 0);
    MV_ShutDown();
  });
}

TEST_F(Multiverso, WorkersShareTablesByOrderOfCreation) {
  in_processes(3, [](int rank) {
    init_as(rank, 3);
    EXPECT_EQ(MV_WorkerId(), rank);
    TableHandler array = nullptr;
    TableHandler matrix = nullptr;
    MV_NewArrayTable(1, &array);
    MV_NewMatrixTable(3, 2, &matrix);
    Floats values = {1, 2, 3, 4, 5, 6};
    std::array ids = {2, 0, 2};
    MV_AddArrayTable(array, values.data(), 1);
    MV_AddAsyncArrayTable(array, values.data(), 1);
    MV_AddMatrixTableAll(matrix, values.data(), 6);
    MV_AddAsyncMatrixTableAll(matrix, values.data(), 6);
    MV_AddMatrixTableByRows(matrix, values.data(), 6, ids.data(), 3);
    MV_AddAsyncMatrixTableByRows(matrix, values.data(), 2, ids.data(), 1);
    MV_Barrier();

    MV_GetArrayTable(array, values.data(), 1);
    EXPECT_EQ(values[0], 6);
    MV_GetMatrixTableAll(matrix, values.data(), 6);
    EXPECT_THAT(values, ElementsAre(15, 24, 18, 24, 51, 66));
    MV_GetMatrixTableByRows(matrix, values.data(), 6, ids.data(), 3);
    EXPECT_THAT(values, ElementsAre(51, 66, 15, 24, 51, 66));
    MV_ShutDown();
  });
}

TEST_F(Multiverso, NeitherAnotherJobNorASecondInitSeesOldTables) {
  in_processes(4, [](int number) {
    for (int round = 0; round < 3; ++round) {
      init_as(number % 2, 2, {}, number < 2 ? "one" : "two");
      TableHandler array = nullptr;
      MV_NewArrayTable(1, &array);
      float value = 1;
      MV_AddArrayTable(array, &value, 1);
      MV_Barrier();
      MV_GetArrayTable(array, &value, 1);
      EXPECT_EQ(value, 2);
      MV_ShutDown();
    }
  });
}

TEST_F(Multiverso, AFailedCallSaysWhyAndExitsWithOne) {
  EXPECT_TRUE(ended(outcome_of(MV_Barrier), 1, {"MV_Barrier", "MV_Init has not been called"}));
  const auto add_row = [](int id, int size) {
    return outcome_of([&] {
      MV_Init(nullptr, nullptr);
      TableHandler matrix = nullptr;
      MV_NewMatrixTable(3, 2, &matrix);
      std::array<float, 2> row{};
      MV_GetMatrixTableByRows(matrix, row.data(), 2, std::array{0}.data(), 1);  // opens the table
      MV_AddMatrixTableByRows(matrix, row.data(), size, &id, 1);
    });
  };
  EXPECT_TRUE(ended(add_row(3, 2), 1, {"MV_AddMatrixTableByRows", "id 3", "3 rows"}));
  EXPECT_TRUE(ended(add_row(-1, 2), 1, {"id -1"}));
  EXPECT_TRUE(ended(add_row(0, 1), 1, {"need 2", "has 1"}));
  EXPECT_TRUE(ended(add_row(0, -2), 1, {"negative", "-2"}));
}

TEST_F(Multiverso, LoneProcessesOfOneJobShareNothing) {
  const Session keeper = connect();
  in_processes(3, [](int) {
    MV_Init(nullptr, nullptr);
    TableHandler array = nullptr;
    MV_NewArrayTable(1, &array);
    float value = 1;
    MV_AddArrayTable(array, &value, 1);
    MV_GetArrayTable(array, &value, 1);
    EXPECT_EQ(value, 1);
  });
}

TEST_F(Multiverso, InitTakesOnlyItsOwnFlags) {
  in_processes(1, [](int) {
    Words words = {"my-program",
                   "-sync=TRUE",
                   "-v",
                   "-size=3",
                   "-port=1",
                   "sync=true",
                   "-allocator_type=smart",
                   "-omp_threads=2",
                   ""};
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    int argc = static_cast<int>(argv.size());
    MV_Init(&argc, argv.data());
    EXPECT_THAT(Words(argv.begin(), argv.begin() + argc),
                ElementsAre("my-program", "-v", "-size=3", "sync=true", ""));
    MV_ShutDown();
  });
}

TEST_F(Multiverso, FlagsThatCannotWorkAreRefused) {
  const auto with = [](const char* flag) { return outcome_of([&] { init_as(0, 1, {flag}); }); };
  EXPECT_TRUE(ended(with("-ps_role=boss"), 1, {"-ps_role=boss"}));
  EXPECT_TRUE(ended(with("-ps_role=worker"), 1, {"0 servers"}));
  EXPECT_TRUE(ended(with("-omp_threads=four"), 1, {"-omp_threads=four"}));
  EXPECT_TRUE(ended(with("-machine_file=hosts"), 1, {"mpirun"}));
  EXPECT_TRUE(
      ended(outcome_of([] { multiverso::MV_SetFlag("synk", true); }), 1, {"no flag 'synk'"}));
  Program other({"true"}, [] { init_as(1, 2, {"-sync=1"}); });  // only "true" is true
  EXPECT_TRUE(ended(outcome_of([] { init_as(0, 2, {"-sync=true"}); }), 1, {"differ in -sync"}));
}

TEST_F(Multiverso, RolesDecideIdsAndHandles) {
  const Words roles = {"server", "worker", "none", "default"};
  in_processes(4, [&](int rank) {
    init_as(rank, 4, {"-ps_role=" + roles[rank], "-sync=true"});
    EXPECT_EQ(MV_NumWorkers(), 2);
    EXPECT_EQ(multiverso::MV_NumServers(), 2);
    EXPECT_EQ(MV_WorkerId(), (std::array{-1, 0, -1, 1}[rank]));
    EXPECT_EQ(MV_ServerId(), (std::array{0, -1, -1, 1}[rank]));
    EXPECT_EQ(multiverso::MV_WorkerIdToRank(0), 1);
    EXPECT_EQ(multiverso::MV_ServerIdToRank(1), 3);
    TableHandler array = &array;
    MV_NewArrayTable(1, &array);
    EXPECT_EQ(array == nullptr, MV_WorkerId() < 0);
    if (float value = 1; array != nullptr) {
      MV_AddArrayTable(array, &value, 1);
      MV_GetArrayTable(array, &value, 1);
      EXPECT_EQ(value, 2);
    }
    MV_ShutDown();
  });
}

// One element under Multiverso's rules, as its documentation gives them.
struct UpdaterModel {
  std::string name;
  double w = 0;
  double s = 0;
  std::array<double, 2> squares{};
  std::array<double, 2> backup{};

  void add(int k, double d, double lr, double m, double rho, double lambda) {
    const double g = d / lr;
    if (name == "default" || name == "unheard_of") w += d;
    if (name == "sgd") w -= d;
    if (name == "momentum_sgd") w -= s = m * s + (1 - m) * d;
    if (name == "adagrad") w -= rho * g / std::sqrt((squares[k] += g * g) + 1e-6);
    if (name == "dcasgda")
      lambda /= std::sqrt((squares[k] = m * squares[k] + (1 - m) * g * g) + 1e-7);
    if (name.starts_with("dcasgd")) backup[k] = w -= lr * (g + lambda * g * g * (w - backup[k]));
  }
};

TEST_F(Multiverso, EveryUpdaterFollowsItsRule) {
  for (const std::string name :
       {"default", "sgd", "momentum_sgd", "adagrad", "dcasgd", "dcasgda", "unheard_of"}) {
    run_job(2, {"-updater_type=" + name}, [&](int rank) {
      TableHandler array = nullptr;
      TableHandler matrix = nullptr;
      MV_NewArrayTable(1, &array);
      MV_NewMatrixTable(1, 1, &matrix);
      UpdaterModel with_option{name};
      UpdaterModel without{name};
      for (int turn = 0; turn < 6; ++turn) {
        Floats deltas = {0.03F * static_cast<float>(turn - 2), 0.02F};
        std::array ids = {0, 0};
        if (turn % 2 == rank) {
          (turn < 3 ? MV_AddArrayTableOption : MV_AddAsyncArrayTableOption)(array, deltas.data(), 1,
                                                                            0.5F, 0.7F, 0.2F, 3);
          MV_AddMatrixTableByRows(matrix, deltas.data(), 2, ids.data(), 2);
        }
        with_option.add(turn % 2, deltas[0], 0.5, 0.7, 0.2, 3);
        for (const float delta : deltas) without.add(turn % 2, delta, 0.01, 0, 0.1, 0.1);
        MV_Barrier();
      }
      float value = 0;
      MV_GetArrayTable(array, &value, 1);
      EXPECT_NEAR(value, with_option.w, 1e-6) << name;
      MV_GetMatrixTableAll(matrix, &value, 1);
      EXPECT_NEAR(value, without.w, 1e-6) << name;
    });
  }
}

TEST_F(Multiverso, AnUpdaterWithStateRefusesADeltaThatIsNotFinite) {
  const auto add_nan = [](const Words& flags) {
    return outcome_of([&] {
      init_as(0, 1, flags);
      TableHandler array = nullptr;
      MV_NewArrayTable(1, &array);
      float delta = NAN;
      MV_AddArrayTable(array, &delta, 1);
      MV_ShutDown();
    });
  };
  for (const std::string flag : {"-updater_type=momentum_sgd", "-updater_type=adagrad"}) {
    EXPECT_TRUE(ended(add_nan({flag}), 1, {"row 0", "not finite"}));
    EXPECT_TRUE(ended(add_nan({flag, "-check_finite=false"}), 0));
  }
  EXPECT_TRUE(ended(add_nan({"-updater_type=sgd"}), 0));
}

TEST_F(Multiverso, AHandleFromBeforeShutDownIsRefused) {
  const Outcome outcome = outcome_of([] {
    TableHandler array = nullptr;
    MV_Init(nullptr, nullptr);
    MV_NewArrayTable(1, &array);
    MV_ShutDown();
    MV_Init(nullptr, nullptr);
    float value = 0;
    MV_GetArrayTable(array, &value, 1);
  });
  EXPECT_TRUE(ended(outcome, 1, {"MV_GetArrayTable", "since MV_Init"}));
}

}  // namespace
}  // namespace mvd::test
