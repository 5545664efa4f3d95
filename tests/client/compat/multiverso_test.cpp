#include <multiverso/c_api.h>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

// No test here starts a daemon.
class Multiverso : public Sandbox {
 protected:
  static void init_as(int rank, int ranks, const char* job = "job") {
    setenv("MVD_RANK", std::to_string(rank).c_str(), 1);
    setenv("MVD_RANKS", std::to_string(ranks).c_str(), 1);
    setenv("MVD_JOB", job, 1);
    MV_Init(nullptr, nullptr);
  }

  static Outcome outcome_of(const std::function<void()>& program) {
    return Program({"true"}, program).finish();
  }
};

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
      init_as(number % 2, 2, number < 2 ? "one" : "two");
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
      MV_AddMatrixTableByRows(matrix, row.data(), size, &id, 1);
    });
  };
  EXPECT_TRUE(ended(add_row(3, 2), 1, {"MV_AddMatrixTableByRows", "id 3", "3 rows"}));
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

}  // namespace
}  // namespace mvd::test
