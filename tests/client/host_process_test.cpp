// A program's surroundings: odd variables, sandboxes, limits, suspension and core dumps.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/wait.h"
#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

using HostProcess = Sandbox;

// From here on, the system call fails if its third argument has `value` in the bits of `mask`.
void refuse_system_call(long number, std::uint32_t mask, std::uint32_t value, std::uint32_t error) {
  std::array<sock_filter, 7> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(number), 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{rules.size(), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void refuse_advice_as_gvisor_may() {
  for (const std::uint32_t advice : {MADV_WIPEONFORK, MADV_DONTDUMP})
    refuse_system_call(SYS_madvise, ~0U, advice, EINVAL);
}

// In this program, started again with the variable set: libraries read theirs only once.
void in_new_program(const char* variable, const char* value, const std::function<void()>& body) {
  SCOPED_TRACE(std::string(variable) + "=" + value);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv(variable, value, 1);
  EXPECT_EXIT(
      {
        body();
        _exit(testing::Test::HasFailure() ? 1 : 0);
      },
      testing::ExitedWithCode(0), "");
  unsetenv(variable);
}

class SquareOfOnes {
 public:
  explicit SquareOfOnes(std::size_t side) : side_(side), ones_(side * side, 1), result_(ones_) {}

  void compute(unsigned threads = 1) {
    const Matrix ones = row_major(ones_, side_, side_);
    multiply(ones, ones, row_major(result_, side_, side_), {.threads = threads});
    ASSERT_EQ(std::ranges::count(result_, static_cast<float>(side_)), std::ssize(result_));
  }

 private:
  std::size_t side_;
  Floats ones_;
  Floats result_;
};

TEST(HostLibraries, ABlisVariableThatNamesNoKernelsIsAnError) {
  // Past the last set, before the first, and one for POWER.
  for (const char* value : {"99", "-2", "21"}) {
    in_new_program("BLIS_ARCH_TYPE", value, [] {
      EXPECT_TRUE(fails([] { SquareOfOnes(8).compute(); }, MVD_INVALID, {"BLIS_ARCH_TYPE"}));
      EXPECT_TRUE(fails([] { norm(row_major(Floats{1}, 1, 1)); }, MVD_INVALID, {"BLIS_ARCH_TYPE"}));
      unsetenv("BLIS_ARCH_TYPE");
      SquareOfOnes(8).compute();
    });
  }
}

TEST(HostLibraries, OtherBlisVariablesChangeNoResult) {
  for (const auto& [variable, value] :
       {std::pair("BLIS_ARCH_TYPE", "-1"), {"BLIS_PACK_A", "1"}, {"BLIS_PACK_B", "-7"}})
    in_new_program(variable, value, [] { SquareOfOnes(300).compute(); });
}

TEST_F(HostProcess, TheDoctorNamesABadBlisVariable) {
  const Outcome outcome = run_mvd({"doctor"}, [] { setenv("BLIS_ARCH_TYPE", "99", 1); });
  EXPECT_TRUE(ended(outcome, 1));
  EXPECT_THAT(outcome.out, HasSubstr("BLIS_ARCH_TYPE is '99'"));
}

TEST(HostLibraries, ACallMakesDoWithoutThreadsWhoseStacksCannotBeHad) {
  in_new_program("OMP_STACKSIZE", "999999 G", [] {
    SquareOfOnes square(300);
    for (int round = 0; round < 100; ++round) square.compute(4);
  });
}

// A sanitizer's allocator needs much address space, and is not safe across a fork.
#ifndef MVD_SANITIZED
TEST(HostLibraries, AProductThatIsRefusedItsBuffersFailsAndCanBeRepeated) {
  in_new_program("MALLOC_TOP_PAD_", "0", [] {
    SquareOfOnes square(1000);
    SquareOfOnes(8).compute();
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit space = {pages * getpagesize() + (256 << 10), RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &space), 0);
    EXPECT_TRUE(fails([&] { square.compute(); }, MVD_NO_MEMORY));
    space.rlim_cur = RLIM_INFINITY;
    ASSERT_EQ(setrlimit(RLIMIT_AS, &space), 0);
    square.compute();
  });
}

TEST(HostLibraries, AChildMultipliesWhateverItsParentsThreadsWereDoing) {
  const Flag running;
  const std::jthread busy([&](const std::stop_token& token) {
    for (SquareOfOnes square(4); !token.stop_requested(); running.raise()) square.compute();
  });
  running.await();
  const auto multiply_once = [] {
    alarm(20);
    SquareOfOnes(4).compute();
  };
  for (int round = 0; round < 300; ++round) ASSERT_EQ(Child(multiply_once).wait(), 0);
}
#endif

TEST_F(HostProcess, AJobRunsWhereAdviceAndRandomBytesAreRefused) {
  const Outcome outcome = run_mvd({"run", "-n", "2", "--", built("c_worker")}, [] {
    refuse_advice_as_gvisor_may();
    refuse_system_call(SYS_getrandom, 0, 0, ENOSYS);
  });
  EXPECT_TRUE(ended(outcome, 0));
  EXPECT_EQ(outcome.out, "3 0 6\n");
}

TEST_F(HostProcess, AForkedChildIsItsOwnClientWhereNoPageIsWiped) {
  start_daemon();
  in_processes(1, [&](int) {
    refuse_advice_as_gvisor_may();
    const Session session = connect();
    const Group group = session.join();
    const Table table = session.ensure("t", {.rows = 1, .cols = 64});
    const Floats ones(64, 1);
    table.add_async({0}, ones).wait();
    Child child([&] {
      EXPECT_TRUE(fails([&] { group.barrier(); }, MVD_INVALID, {"fork"}));
      table.add_async({0}, ones).wait();
      if (!HasFailure()) add_with_pause(table, 0, [] { raise(SIGKILL); });
    });
    ASSERT_EQ(child.wait(), 128 + SIGKILL);
    table.add({0}, ones);  // a lock taken in our name would never be repaired
    EXPECT_THAT(all_of(table), Each(3));
  });
}

TEST_F(HostProcess, ASaveRemovesWhatKilledOnesLeftWhereFilesNeedNames) {
  start_daemon();
  const Session session = connect();
  session.ensure("t", {.rows = 1, .cols = 1});
  std::filesystem::create_directory(path("nfs"));
  const auto as_on_nfs = [] { refuse_system_call(SYS_openat, O_TMPFILE, O_TMPFILE, EOPNOTSUPP); };
  const auto count_partials_and_age_them = [&] {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(path("nfs"))) {
      std::filesystem::last_write_time(entry, entry.last_write_time() - 1h);
      count += entry.path().extension() == ".partial" ? 1 : 0;
    }
    return count;
  };
  const auto save_another = [&] {
    EXPECT_TRUE(ended(run_mvd({"save", "t", path("nfs/t.npy")}, as_on_nfs), 0));
  };
  write_file("nfs/mvd-mine.partial", "");
  const Flag saving;
  Child saver([&] {
    as_on_nfs();
    checkpoint(session, path("nfs"), {.progress = [&](double) {
                 saving.raise();
                 sleep_forever();
               }});
  });
  saving.await();
  ASSERT_EQ(count_partials_and_age_them(), 2);
  save_another();
  EXPECT_EQ(count_partials_and_age_them(), 2);
  saver.kill();
  save_another();
  EXPECT_EQ(count_partials_and_age_them(), 1);
  EXPECT_TRUE(std::filesystem::exists(path("nfs/mvd-mine.partial")));
}

TEST_F(HostProcess, NoSharedObjectIsMarkedForACoreDump) {
  start_daemon({"--backing", "memfd"});
  const Session session = connect();
  const Group group = session.join();
  const Table table = session.ensure("t", {.rows = 1 << 14, .cols = 64});
  Sparse::create({.rows = 1, .cols = 1}).publish(session, "x");
  const Sparse matrix = Sparse::open(session, "x");
  for (const pid_t process : {getpid(), daemon().pid()}) {
    std::ifstream maps("/proc/" + std::to_string(process) + "/smaps");
    int segments = 0;
    bool is_segment = false;
    for (std::string line; std::getline(maps, line);) {
      is_segment |= line.find("/memfd:") != std::string::npos;
      if (!line.starts_with("VmFlags:") || !std::exchange(is_segment, false)) continue;
      EXPECT_THAT(line, HasSubstr(" dd"));
      ++segments;
    }
    EXPECT_GE(segments, 3);
  }
}

class Suspension : public Sandbox {
 protected:
  static constexpr std::chrono::seconds kDeadline{1};

  // Once they have had a moment to begin their waits, and for longer than the deadline.
  static void suspend(const std::vector<Child*>& processes,
                      std::chrono::milliseconds time = kDeadline + 300ms) {
    std::this_thread::sleep_for(50ms);
    for (const Child* process : processes) process->stop();
    std::this_thread::sleep_for(time);
    for (const Child* process : processes) process->signal(SIGCONT);
    std::this_thread::sleep_for(50ms);
  }
};

TEST_F(Suspension, CountsTowardNoWaitForARowARankARequestOrTheDaemon) {
  start_daemon();
  const Session session = connect({.job = "job"});
  const Table table = session.ensure("t", {.rows = 1, .cols = 64});
  const Flag locked;
  Child holder([&] {
    add_with_pause(table, 0, [&] {
      locked.raise();
      sleep_forever();
    });
  });
  locked.await();

  const Floats ones(64, 1);
  const Flag go;
  const Shared<std::atomic<int>> ready;
  const auto waiting_in = [&](const std::function<void(const Session&, const Table&)>& call) {
    return [&, call] {
      const Session own = connect({.job = "job", .timeout = kDeadline});
      const Table opened = own.open("t");
      ++*ready;
      go.await();
      ++*ready;
      call(own, opened);
    };
  };
  Child for_row(waiting_in([&](const Session&, const Table& t) { t.add({0}, ones); }));
  Child for_request(waiting_in([&](const Session&, const Table& t) {
    EXPECT_TRUE(t.add_async({0}, ones).wait_for(kDeadline));
  }));
  Child for_rank(waiting_in([](const Session& own, const Table&) {
    EXPECT_EQ(own.join({0, 2}).rank(), 0);
  }));
  Child for_daemon(
      waiting_in([](const Session& own, const Table&) { EXPECT_EQ(own.open("t").rows(), 1); }));
  ASSERT_TRUE(eventually([&] { return *ready == 4; }));
  daemon().stop();
  go.raise();
  ASSERT_TRUE(eventually([&] { return *ready == 8; }));
  suspend({&for_row, &for_request, &for_rank, &for_daemon});
  daemon().signal(SIGCONT);
  holder.kill();
  const Group late = session.join({1, 2});
  for (Child* waiter : {&for_row, &for_request, &for_rank, &for_daemon})
    EXPECT_EQ(waiter->wait(), 0);
  EXPECT_THAT(all_of(table), Each(2));
}

TEST_F(Suspension, CountsTowardNoWaitForAReplyOverTcp) {
  ListeningDaemon remote(path("remote"), false);
  const Flag connected;
  const Flag go;
  Child client([&] {
    const Table table = connect({.address = remote.address(), .timeout = kDeadline})
                            .ensure("t", {.rows = 1, .cols = 1});
    connected.raise();
    go.await();
    table.add(Floats{1});
  });
  connected.await();
  remote.child().stop();
  go.raise();
  suspend({&client}, 2s);  // a reply may take half a second more
  remote.child().signal(SIGCONT);
  EXPECT_EQ(client.wait(), 0);
}

TEST_F(Suspension, CountsTowardNoRanksGrace) {
  const std::string script =
      "if [ $MVD_RANK = 0 ]; then until [ -e $0/ready ]; do sleep 0.01; done; exit 3; fi;"
      "trap 'echo told; until [ -e $0/go ]; do sleep 0.01; done; echo saved; exit' TERM;"
      "touch $0/ready; while :; do sleep 0.01; done";
  Program job({built("mvd"), "run", "-n", "2", "--grace", "2", "--", "sh", "-c", script, path("")});
  ASSERT_TRUE(eventually([&] { return job.out() == "told\n"; }));
  suspend({&job.child()}, 2100ms);
  write_file("go", "");
  const Outcome outcome = job.finish();
  EXPECT_TRUE(ended(outcome, 3));
  EXPECT_EQ(outcome.out, "told\nsaved\n");
}

TEST_F(Suspension, ADeadlineStillEndsForACallerThatBlocksBetweenItsLooks) {
  const core::Wait outer({.seconds = 0.4});
  for (core::Wait inner({.seconds = 0.4}); !inner.expired();) inner.back_off();
  EXPECT_TRUE(outer.expired());

  int looks = 0;
  for (const core::Wait wait({.seconds = 0.7}); !wait.expired() && looks < 10; ++looks)
    std::this_thread::sleep_for(300ms);
  EXPECT_EQ(looks, 3);
}

}  // namespace
}  // namespace mvd::test
