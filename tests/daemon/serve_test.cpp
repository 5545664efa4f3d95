// The daemon's start and end, and clients that misbehave on its socket.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "support/sandbox.h"
#include "transport/ask.h"

namespace mvd::test {
namespace {

namespace fs = std::filesystem;

class Serve : public Sandbox {
 protected:
  static void expect_served() {
    const Table table = connect({.timeout = 10s}).ensure("probe", {.rows = 1, .cols = 1});
    table.set(Floats{3});
    EXPECT_THAT(all_of(table), ElementsAre(3));
  }

  core::Channel send_bytes(const std::string& bytes) {
    core::Descriptor connection;
    EXPECT_TRUE(
        eventually([&] { return static_cast<bool>(connection = core::try_connect(socket())); }));
    send(connection.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return {std::move(connection), "the daemon"};
  }

  static std::string frame(const std::string& body, std::uint32_t version = core::kProtocolVersion,
                           std::size_t claimed_bytes = 0) {
    const std::array header = {core::kProtocolMagic, version,
                               static_cast<std::uint32_t>(std::max(claimed_bytes, body.size()))};
    return std::string(reinterpret_cast<const char*>(header.data()), sizeof header) + body;
  }

  std::string error_for(const std::string& bytes) {
    return send_bytes(bytes).receive(1 << 20, core::Wait({})).body.value("error", "");
  }
};

TEST_F(Serve, WithNothingUnsavedEveryWayOfStoppingLeavesNothing) {
  for (const int signal : {SIGTERM, SIGINT, 0}) {
    start_daemon();
    const Session session = connect();
    const Group group = session.join();
    const Table table = session.ensure("t", {.rows = 1000, .cols = 8});
    const core::Channel stalled = send_bytes("mv");
    const std::vector<fs::path> files = segments();
    ASSERT_GE(files.size(), 3);
    if (signal != 0) {
      daemon().signal(signal);
    } else {
      EXPECT_TRUE(ended(run_mvd({"stop"}), 0));
    }
    EXPECT_EQ(daemon().wait(), 0);
    for (const fs::path& file : files) EXPECT_FALSE(fs::exists(file)) << file;
    EXPECT_TRUE(fs::is_empty(path("")));
  }
}

TEST_F(Serve, SocketAndSegmentsArePrivateWhateverTheUmask) {
  start_daemon({}, [] { umask(0); });
  expect_served();
  std::vector<fs::path> files = segments();
  files.emplace_back(socket());
  for (const fs::path& file : files) {
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(Serve, AnotherUserIsRefusedEvenIfTheSocketIsOpened) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  start_daemon();
  fs::permissions(path(""), fs::perms::group_exec | fs::perms::others_exec, fs::perm_options::add);
  fs::permissions(socket(), fs::perms::all);
  in_processes(1, [&](int) {
    ASSERT_EQ(setuid(65534), 0);
    EXPECT_THAT(error_for(frame(R"({"op":"report"})")), HasSubstr("only user 0"));
    EXPECT_TRUE(fails([&] { connect({.address = socket()}); }, MVD_SYSTEM, {"belongs to user 0"}));
  });
}

TEST_F(Serve, ASecondDaemonIsRefusedAndHarmsNothing) {
  start_daemon();
  expect_served();
  const std::vector<fs::path> files = segments();
  EXPECT_TRUE(ended(run_mvd({"serve"}), 5, {"already serving", socket()}));
  for (const fs::path& file : files) EXPECT_TRUE(fs::exists(file));
  EXPECT_EQ(stat("probe")["sum"], 3);
}

TEST_F(Serve, AFileAtTheSocketsPathIsKept) {
  const std::string notes = write_file("notes", "precious");
  EXPECT_TRUE(ended(run_mvd({"serve", "--socket", notes}), 2, {"not a socket"}));
  EXPECT_EQ(read_file("notes"), "precious");
}

TEST_F(Serve, GarbageGetsAnErrorAndDisturbsNoOne) {
  start_daemon();
  const Table table = connect().ensure("t", {.rows = 1, .cols = 1, .init = Init::constant(4)});
  EXPECT_THAT(error_for("GET / HTTP/1.1\r\n\r\n"), HasSubstr("protocol"));
  EXPECT_THAT(error_for(frame("{}", 99)), HasSubstr("version 99"));
  EXPECT_THAT(error_for(frame("", core::kProtocolVersion, 1U << 31)), HasSubstr("limit"));
  EXPECT_THAT(error_for(frame("{\"op\":")), HasSubstr("not JSON"));
  EXPECT_THAT(error_for(frame(R"({"op":"ensure","name":7})")), HasSubstr("malformed"));
  EXPECT_THAT(error_for(frame(R"({"op":"dance"})")), HasSubstr("no such request"));
  const std::string deep = std::string(30000, '[') + std::string(30000, ']');
  EXPECT_THAT(error_for(frame("{\"op\":" + deep + "}")), HasSubstr("malformed"));

  std::mt19937 random(5);
  const std::string valid = frame(R"({"op":"open","name":"t","job":"j","writable":true})");
  for (int round = 0; round < 300; ++round) {
    std::string bytes = valid;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    send_bytes(bytes.substr(0, bytes.size() - random() % 3));
  }
  expect_served();
  EXPECT_THAT(all_of(table), ElementsAre(4));
}

TEST_F(Serve, ClientsThatStallHoldUpNoOne) {
  start_daemon();
  std::vector<core::Channel> stalled;
  for (int round = 0; round < 50; ++round) {
    for (const std::string& start : {std::string(), std::string("mvd"), frame("{", 1, 100)}) {
      stalled.push_back(send_bytes(start));
    }
  }
  expect_served();
}

TEST_F(Serve, RunningOutOfDescriptorsIsAnErrorThatPasses) {
  start_daemon({}, [] {
    const rlimit few = {48, 48};
    setrlimit(RLIMIT_NOFILE, &few);
  });
  std::vector<Session> sessions;
  const auto exhaust = [&] {
    while (sessions.size() < 48) sessions.push_back(connect({.address = socket()}));
  };
  EXPECT_TRUE(fails(exhaust, MVD_LIMIT, {"open files"}));
  sessions.clear();
  EXPECT_TRUE(eventually([] { return run_mvd({"ls"}).status == 0; }));
  expect_served();
}

TEST_F(Serve, ACleanerOfTheRuntimeFolderBreaksNothing) {
  for (const char* backing : {"shm", "memfd"}) {
    start_daemon({"--listen", "127.0.0.1:0", "--backing", backing});
    expect_served();
    const std::string token = read_file("token");
    daemon().stop();
    fs::remove_all(path(""));
    EXPECT_TRUE(fails([] { connect({.timeout = 50ms}); }, MVD_UNAVAILABLE, {"expected"}));
    EXPECT_TRUE(ended(run_mvd({"serve"}), 5, {"already serving"}));
    fs::remove_all(path(""));
    daemon().signal(SIGCONT);
    EXPECT_THAT(all_of(connect().open("probe")), ElementsAre(3));
    EXPECT_EQ(read_file("token"), token);
    EXPECT_TRUE(ended(run_mvd({"stop", "--discard"}), 0));
  }
}

TEST_F(Serve, ItsFilesNeverGrowOld) {
  start_daemon({"--listen", "127.0.0.1:0"});
  const auto now = fs::file_time_type::clock::now();
  for (const char* name : {"socket", "socket.lock", "socket.expected", "token"}) {
    fs::last_write_time(path(name), now - 240h);
    EXPECT_TRUE(eventually([&] { return fs::last_write_time(path(name)) > now - 1h; })) << name;
  }
}

TEST_F(Serve, AHangUpOrAWarningDoesNotEndIt) {
  start_daemon();
  expect_served();
  for (const auto& [signal, name] :
       {std::pair(SIGHUP, "SIGHUP"), {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"}}) {
    daemon().signal(signal);
    EXPECT_TRUE(
        eventually([&, name = name] { return daemon_log().find(name) != std::string::npos; }));
    EXPECT_EQ(stat("probe")["sum"], 3);
  }
}

TEST_F(Serve, ALogThatNobodyReadsHoldsUpNeitherCallsNorTheEnd) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const core::Descriptor unread(ends[0]);
  const core::Descriptor written(ends[1]);
  ASSERT_GT(fcntl(written.get(), F_SETPIPE_SZ, 4096), 0);
  start_daemon({}, [&] { dup2(written.get(), STDERR_FILENO); });
  const Session session = connect({.timeout = 20s});
  for (int table = 0; table < 100; ++table)
    session.ensure(std::string(200, 'x') + std::to_string(table), {.rows = 1, .cols = 1});
  EXPECT_TRUE(ended(run_mvd({"stop"}), 0));
  EXPECT_EQ(daemon().wait(), 0);
}

TEST_F(Serve, DetachReturnsOnceItIsReadyOrHasFailed) {
  EXPECT_TRUE(ended(run_mvd({"serve", "--detach", "--placement", "node:999"}), 2, {"999"}));
  EXPECT_TRUE(fs::is_empty(path("")));
  // The shell waits for the end of the pipe.
  const std::string script = "$0 serve --detach 2>&1 | cat && $0 ls";
  const Outcome started = Program({"sh", "-c", script, built("mvd")}).finish();
  EXPECT_TRUE(ended(started, 0));
  EXPECT_THAT(started.out, HasSubstr(socket() + ".log"));
  expect_served();
  EXPECT_THAT(read_file("socket.log"), HasSubstr("created table 'probe'"));
  EXPECT_TRUE(ended(run_mvd({"serve", "--detach"}), 5, {"already serving"}));
}

TEST_F(Serve, SystemdHearsWhenItIsReady) {
  const core::Descriptor manager(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_un address = core::socket_address(path("notify"));
  ASSERT_EQ(bind(manager.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  const Program server({built("mvd"), "serve"},
                       [&] { setenv("NOTIFY_SOCKET", path("notify").c_str(), 1); });
  ASSERT_TRUE(core::Wait({}).until_ready(manager.get(), POLLIN));
  EXPECT_TRUE(core::try_connect(socket()));
  std::string state(64, '\0');
  state.resize(recv(manager.get(), state.data(), state.size(), 0));
  EXPECT_EQ(state, "READY=1");
}

TEST_F(Serve, ATablePastTheFileSizeLimitIsAnError) {
  start_daemon({}, [] {
    const rlimit small = {1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &small);
  });
  EXPECT_TRUE(fails([] { connect().ensure("t", {.rows = 1 << 20, .cols = 1}); }, MVD_SYSTEM,
                    {"too large"}));
  expect_served();
}

}  // namespace
}  // namespace mvd::test
