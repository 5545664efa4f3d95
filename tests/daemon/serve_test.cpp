// The daemon's start and end, and clients that misbehave on its socket.
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "support/sandbox.h"
#include "wire/request.h"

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

TEST_F(Serve, EveryWayOfStoppingLeavesNothing) {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, 0}) {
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

TEST_F(Serve, AKilledDaemonsLeftoversAreCleared) {
  start_daemon();
  expect_served();
  const std::vector<fs::path> files = segments();
  daemon().kill();
  ASSERT_TRUE(fs::exists(socket()) && fs::exists(files.at(0)));
  start_daemon();
  for (const fs::path& file : files) EXPECT_FALSE(fs::exists(file));
  expect_served();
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

TEST_F(Serve, ADaemonLeavesItsSuccessorsFilesAlone) {
  Program first({built("mvd"), "serve"});
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(core::try_connect(socket())); }));
  fs::remove(socket());
  fs::remove(socket() + ".lock");
  start_daemon();
  first.child().signal(SIGTERM);
  EXPECT_TRUE(ended(first.finish(), 0));
  EXPECT_EQ(stat()["pid"], daemon().pid());
  EXPECT_TRUE(fs::exists(socket() + ".lock"));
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
