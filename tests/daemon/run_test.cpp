#include <fcntl.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Launcher : public Sandbox {
 protected:
  // The script gets the folder as $0.
  [[nodiscard]] Words job(const char* ranks, const std::string& script,
                          const char* grace = "5") const {
    return {built("mvd"), "run", "-n", ranks, "--grace", grace, "--", "sh", "-c", script, path("")};
  }

  // Waits for as many lines of output, each a process id.
  static std::vector<pid_t> await_pids(const Program& program, int count) {
    EXPECT_TRUE(eventually([&] { return std::ranges::count(program.out(), '\n') >= count; }));
    std::istringstream lines(program.out());
    return {std::istream_iterator<pid_t>(lines), {}};
  }

  // An orphan stays a zombie where process 1 does not reap.
  static bool is_gone(pid_t pid) {
    return eventually([&] {
      std::string status;
      std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
      return status.empty() || status.find(") Z ") != std::string::npos;
    });
  }
};

TEST_F(Launcher, RanksGetTheirNumbersAndTheirOutputIsPassedOn) {
  const Outcome outcome =
      Program(job("3", "echo $MVD_RANK/$MVD_RANKS; echo e$MVD_RANK >&2")).finish();
  EXPECT_TRUE(ended(outcome, 0, {"e0", "e1", "e2"}));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("0/3"), HasSubstr("1/3"), HasSubstr("2/3")));
}

TEST_F(Launcher, ArgumentsArriveAsTyped) {
  EXPECT_EQ(
      run_mvd({"run", "--", "printf", "<%s>", "-n", "a b", "", "$x", "--", "[1,2]", "--help"}).out,
      "<-n><a b><><$x><--><[1,2]><--help>");
  EXPECT_EQ(run_mvd({"run", "-n", "1", "printf", "<%s>", "-n", "ls"}).out, "<-n><ls>");
}

TEST_F(Launcher, RankZeroAloneReadsTheInput) {
  const std::string input = write_file("input", "hello\n");
  Program program(job("2", "echo $MVD_RANK:$(cat)"),
                  [&] { dup2(open(input.c_str(), O_RDONLY), 0); });
  EXPECT_THAT(program.finish().out, AllOf(HasSubstr("0:hello\n"), HasSubstr("1:\n")));
}

TEST_F(Launcher, ARunningDaemonIsUsedAndKept) {
  start_daemon();
  EXPECT_TRUE(ended(run_mvd({"run", "-n", "2", "--", built("c_worker")}), 0));
  EXPECT_EQ(stat("from-c")["sum"], 9);
}

TEST_F(Launcher, AFailedRankIsNamedAndTheRestAreStopped) {
  Program program(job("3", R"(if [ $MVD_RANK = 1 ]; then
                                until [ -e $0/fail ]; do sleep 0.01; done; exit 7
                              fi
                              sleep 600 & echo $!; wait)"));
  const std::vector<pid_t> grandchildren = await_pids(program, 2);
  write_file("fail", "");
  EXPECT_TRUE(ended(program.finish(), 7, {"rank 1", "status 7"}));
  for (const pid_t pid : grandchildren) EXPECT_TRUE(is_gone(pid));
}

TEST_F(Launcher, ARankThatIgnoresSigtermIsKilled) {
  Program program(job("2", "trap '' TERM; echo $$; exec sleep 600", "0"));
  kill(await_pids(program, 2).at(0), SIGKILL);
  EXPECT_TRUE(ended(program.finish(), 128 + SIGKILL, {"killed by signal 9"}));
}

TEST_F(Launcher, SignalsArePassedOn) {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    const std::string trap = "trap 'echo caught; exit 0' " + std::to_string(signal);
    Program program(job("2", trap + "; echo $$; while :; do sleep 0.01; done"));
    await_pids(program, 2);
    program.child().signal(signal);
    const Outcome outcome = program.finish();
    EXPECT_TRUE(ended(outcome, 0));
    EXPECT_THAT(outcome.out, HasSubstr("caught\ncaught\n"));
  }
}

TEST_F(Launcher, RanksDoNotOutliveAKilledLauncher) {
  Program program(job("2", "echo $$; exec sleep 600"));
  const std::vector<pid_t> ranks = await_pids(program, 2);
  program.child().kill();
  for (const pid_t pid : ranks) EXPECT_TRUE(is_gone(pid));
}

TEST_F(Launcher, AProgramThatCannotRunIsNamed) {
  EXPECT_TRUE(ended(run_mvd({"run", "-n", "2", "--", path("absent")}), 127, {"absent", "No such"}));
  EXPECT_TRUE(ended(run_mvd({"run", "--", write_file("text", "")}), 126, {"Permission denied"}));
}

TEST_F(Launcher, ARankThatIsFailingGetsToSayWhy) {
  const Words command = job("2", "[ $MVD_RANK = 1 ] && exit 1; sleep 0.1; echo cause >&2; exit 2");
  EXPECT_TRUE(ended(Program(command).finish(), 1, {"cause", "rank 0", "rank 1", "status 2"}));
}

TEST_F(Launcher, OpenMpsBindingDoesNotReachTheRanks) {
  const std::string script = "grep Cpus_allowed_list /proc/self/status";
  const std::string ours = Program({"sh", "-c", script}).finish().out;
  setenv("OMP_PROC_BIND", "true", 1);
  EXPECT_EQ(Program(job("1", script)).finish().out, ours);
}

TEST_F(Launcher, TheInnerOfTwoLaunchersGivesTheRanks) {
  const std::string worker = built("readme_worker");
  const std::string inner = "for r in 0 1 2; do RANK=$r WORLD_SIZE=3 " + worker + " & done; wait";
  EXPECT_EQ(Program(job("1", inner)).finish().out, "3\n");
  setenv("RANK", "0", 1);
  setenv("WORLD_SIZE", "1", 1);
  EXPECT_EQ(Program(job("2", worker)).finish().out, "2\n");
}

TEST_F(Launcher, ACopyOfTheProgramStartsItsOwnDaemon) {
  std::filesystem::copy_file(built("mvd"), path("copy"));
  EXPECT_TRUE(ended(Program({path("copy"), "run", "--", built("c_worker")}).finish(), 0));
}

}  // namespace
}  // namespace mvd::test
