// Fixtures that give each test a folder, an environment and a daemon of its own.
#pragma once

#include <gmock/gmock.h>
#include <mvd/mvd.hpp>
#include <nlohmann/json.hpp>

#include <chrono>
#include <filesystem>
#include <optional>

#include "ops/optimizers/registry.h"
#include "ops/shard.h"
#include "support/listening.h"
#include "support/process.h"

namespace mvd::test {

using namespace std::chrono_literals;
using Floats = std::vector<float>;
using Json = nlohmann::json;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

inline std::string built(const std::string& program) { return MVD_BIN "/" + program; }

// Runs the mvd program to its end.
Outcome run_mvd(Words arguments, const std::function<void()>& prepare = nullptr);

// Whether `call` throws that status, with each of `parts` in the message.
testing::AssertionResult fails(const std::function<void()>& call, mvd_status status,
                               const Words& parts = {});

// Whether the program ended with that status, with each of `parts` on standard error.
testing::AssertionResult ended(const Outcome& outcome, int status, const Words& parts = {});

inline mvd_table_spec c_spec_of(const Table& table) {
  mvd_table_spec spec{};
  spec.size = sizeof spec;
  EXPECT_EQ(mvd_table_describe(table.handle(), &spec), MVD_OK);
  return spec;
}

inline core::Layout layout_of(const Table& table) {
  return core::Layout(core::checked_spec("", c_spec_of(table)));
}

template <class T = float>
std::vector<T> all_of(const Table& table) {
  std::vector<T> values(table.rows() * table.cols());
  table.get(values);
  return values;
}

// The default address is inside the folder, so no test can reach the user's own daemon.
//
// With MVD_TEST_TRANSPORT=tcp, MVD_ADDRESS is instead a daemon that is reached over TCP; with
// MVD_TEST_TRANSPORT=shards, three, of which the first is mapped.
class Sandbox : public testing::Test {
 protected:
  Sandbox();
  ~Sandbox() override;

  // One that still runs is lost first. What one that has ended has left is adopted.
  void start_daemon(Words flags = {}, const std::function<void()>& prepare = nullptr);
  [[nodiscard]] Child& daemon() { return daemon_ ? daemon_->child() : cluster_.front().child(); }

  [[nodiscard]] std::string daemon_log() const { return daemon_ ? daemon_->err() : ""; }

  // Kills it, and takes its memory away as a reboot would.
  void lose_daemon();

  // hwloc then sees such a machine, here and in our children, and binds nothing.
  static void imagine_machine(
      const char* description = "package:2 [numa(memory=1GB)] core:2 pu:2") {
    setenv("HWLOC_SYNTHETIC", description, 1);
  }

  // For a child process that must lock rows itself, whatever the transport.
  static Session connect_mapped() {
    unsetenv("MVD_FORCE_TCP");
    return connect();
  }

  // What `mvd stat [NAME] --json` prints.
  static Json stat(const std::string& name = "");

  // The words that start so many ranks under Open MPI.
  static bool has_mpirun();
  [[nodiscard]] Words mpirun(int ranks) const;

  // A table as the engine sees it.
  [[nodiscard]] std::shared_ptr<const core::Shard> shard_of(const std::string& name) const;

  // The files in /dev/shm that the daemon has open.
  [[nodiscard]] std::vector<std::filesystem::path> segments();
  // Those that any daemon at a socket has made; by default, at socket().
  [[nodiscard]] std::vector<std::filesystem::path> files_in_shm(const std::string& at = "") const;
  [[nodiscard]] std::vector<std::filesystem::path> files_ending(
      const std::string& end, const std::string& start = "") const;

  [[nodiscard]] std::string path(const std::string& name) const { return folder_ / name; }
  [[nodiscard]] std::string socket() const { return path("socket"); }
  std::string write_file(const std::string& name, const std::string& text);
  [[nodiscard]] std::string read_file(const std::string& name) const;

 private:
  [[nodiscard]] std::string state_home() const { return folder_.string() + ".home"; }
  void start_cluster(const Words& flags);

  std::filesystem::path folder_;
  std::optional<Program> daemon_;
  std::deque<ListeningDaemon> cluster_;
  bool is_cluster_unused_ = false;
};

class WithDaemon : public Sandbox {
 protected:
  Session session = (start_daemon(), connect());
};

}  // namespace mvd::test
