#include "group/launch.h"

#include <sys/socket.h>

#include <map>

#include "base/resources.h"
#include "support/sandbox.h"
#include "transport/local_link.h"

namespace mvd::test {
namespace {

using Variables = std::map<std::string, std::string>;
using Launch = Sandbox;

core::Launch launch_with(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  core::Launch launch = core::read_launch();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return launch;
}

TEST_F(Launch, EachLauncherGivesRankSizeAndAJobOfItsOwn) {
  const std::vector<Words> launchers = {
      {"MVD_RANK", "MVD_RANKS", "MVD_JOB"},
      {"RANK", "WORLD_SIZE", "MASTER_PORT"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
      {"PMI_RANK", "PMI_SIZE", "SLURM_JOB_ID"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"}};
  for (const Words& names : launchers) {
    const auto launch = [&](const char* rank, const char* job) {
      return launch_with({{names[0], rank}, {names[1], "5"}, {names[2], job}});
    };
    EXPECT_EQ(launch("3", "71").rank, 3) << names[0];
    EXPECT_EQ(launch("3", "71").ranks, 5) << names[0];
    EXPECT_EQ(launch("3", "71").job, launch("4", "71").job) << names[0];
    EXPECT_NE(launch("3", "71").job, launch("3", "72").job) << names[0];
  }
}

TEST_F(Launch, TheInnermostLauncherWins) {
  const Variables both = {
      {"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}, {"RANK", "2"}, {"WORLD_SIZE", "4"}};
  EXPECT_EQ(launch_with(both).rank, 2);
}

TEST_F(Launch, TheProcessesAboveShowWhichLauncherIsInside) {
  const std::string worker = built("readme_worker");
  const std::string as_mpirun =
      "for r in 0 1 2; do OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=3 $0 & done; wait";
  EXPECT_EQ(Program({"env", "RANK=0", "WORLD_SIZE=1", "sh", "-c", as_mpirun, worker}).finish().out,
            "3\n");
  const std::string as_torchrun = "for r in 0 1; do RANK=$r WORLD_SIZE=2 $0 & done; wait";
  EXPECT_EQ(Program({"env", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1", "sh", "-c",
                     as_torchrun, worker})
                .finish()
                .out,
            "2\n");
}

TEST_F(Launch, ProgramsThatAreEachRankZeroOfOneAreNoJobTogether) {
  const Variables shell = {
      {"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_JOB_ID", "7"}};
  EXPECT_EQ(launch_with(shell).job, launch_with({}).job);
}

TEST_F(Launch, AJobOnSeveralMachinesNeverGetsATableOnEach) {
  const std::vector<Variables> jobs = {
      {{"LOCAL_WORLD_SIZE", "2"}},
      {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_STEP_NUM_NODES", "2"}},
      {{"MASTER_ADDR", "192.0.2.1"}}};  // which is only compared with this machine's addresses
  start_daemon();
  for (const Variables& variables : jobs) {
    in_processes(1, [&](int) {
      setenv("RANK", "1", 1);
      setenv("WORLD_SIZE", "4", 1);
      for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
      EXPECT_TRUE(fails([] { connect(); }, MVD_INVALID, {"several machines", "--listen"}));
      EXPECT_TRUE(fails([&] { connect({.address = socket()}); }, MVD_INVALID, {"MVD_ADDRESS"}));
    });
  }
}

TEST_F(Launch, RanksShareOnlyTheCpusThatTheyHaveInCommon) {
  if (core::affinity_cpus() < 2) GTEST_SKIP() << "it needs two CPUs";
  const auto ranks = static_cast<int>(core::affinity_cpus());
  const Variables job = {{"MVD_RANK", "0"}, {"MVD_RANKS", std::to_string(ranks)}};
  in_processes(1, [&](int) {
    EXPECT_EQ(launch_with(job).cpu_sharers, ranks);
    cpu_set_t own{};
    CPU_SET(sched_getcpu(), &own);
    ASSERT_EQ(sched_setaffinity(0, sizeof own, &own), 0);
    EXPECT_EQ(launch_with(job).cpu_sharers, 1);

    start_daemon();
    const Session session = connect();
    const core::LocalLink link({socket(), true}, {"j"}, {});
    for (int cpu = 0; cpu < 64; ++cpu)
      EXPECT_EQ(link.control().workers_on(cpu), cpu == sched_getcpu() ? 1 : 0);
    daemon().kill();
  });
}

TEST_F(Launch, ABatchScriptIsOneRank) {
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).ranks, 1);
}

TEST_F(Launch, ABadVariableIsNamed) {
  setenv("MVD_RANKS", "2", 1);
  for (const char* rank : {"2", "-1", "one", "1x"}) {
    setenv("MVD_RANK", rank, 1);
    EXPECT_TRUE(fails([] { connect(); }, MVD_INVALID, {"MVD_RANK", rank, "0 to 1"}));
  }
}

TEST_F(Launch, MpichsRanksShareAJobThroughWrappers) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const core::Descriptor server(ends[0]);
  const core::Descriptor rank(ends[1]);
  const Variables mpich = {
      {"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"PMI_FD", std::to_string(rank.get())}};
  in_processes(1, [&](int) {
    const std::string job = launch_with(mpich).job;
    in_processes(1, [&](int) { EXPECT_EQ(launch_with(mpich).job, job); });
  });
}

}  // namespace
}  // namespace mvd::test
