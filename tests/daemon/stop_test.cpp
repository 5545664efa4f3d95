// What a daemon with no state folder does about changes that are saved nowhere.
#include <csignal>

#include "support/matrices.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Stop : public WithDaemon {
 protected:
  static testing::AssertionResult is_refused_for(const std::string& names) {
    return ended(run_mvd({"stop"}), 1, {"changes to " + names + " are", "--discard"});
  }
};

TEST_F(Stop, IsRefusedForEveryKindOfChangeUntilThatIsSaved) {
  const Table plain = session.ensure("plain", {.rows = 4, .cols = 1});
  const Table keyed = session.ensure("keyed", {.kind = Kind::keyed, .rows = 4, .cols = 1});
  const Table wild = session.ensure("wild", {.rows = 4, .cols = 1, .locking = Locking::hogwild});
  const Sparse matrix = Plain(1, 1, Doubles{1}).sparse(SparseFormat::csr);
  const std::vector<std::pair<std::string, std::function<void()>>> changes = {
      {"'plain'", [&] { plain.add({1}, Floats{1}); }},
      {"'keyed'", [&] { keyed.set({9}, Floats{0}); }},
      {"'keyed'", [&] { keyed.erase({9}); }},
      {"'wild'", [&] { wild.view<float>()[2][0] = 1; }},
      {"'x'", [&] { matrix.publish(session, "x"); }}};
  for (const auto& [name, change] : changes) {
    change();
    EXPECT_TRUE(is_refused_for(name));
    ASSERT_TRUE(ended(run_mvd({"checkpoint", path("saved")}), 0));
  }
  daemon().kill();
  start_daemon();
  EXPECT_THAT(all_of(plain), ElementsAre(0, 1, 0, 0));
  EXPECT_TRUE(ended(run_mvd({"stop"}), 0));
  EXPECT_THAT(files_in_shm(), IsEmpty());
  EXPECT_TRUE(fails([&] { all_of(plain); }, MVD_STALE));
}

TEST_F(Stop, AFileCountsAsASaveOnlyIfItHasAllThereIs) {
  session.ensure("plain", {.rows = 1, .cols = 1}).add(Floats{1});
  session.ensure("trained", {.rows = 1, .cols = 1, .optimizer = {"adam"}}).step({0}, Floats{1});
  for (const std::string name : {"plain", "trained"}) save(session, name, path(name + ".npy"));
  load(session, "loaded", path("plain.npy"));
  EXPECT_THAT(run_mvd({"checkpoint", write_file("no folder", "")}).status, 1);
  EXPECT_TRUE(is_refused_for("'trained'"));
  EXPECT_TRUE(ended(run_mvd({"stop", "--discard"}), 0));
  EXPECT_THAT(files_in_shm(), IsEmpty());
  EXPECT_THAT(files_ending("", "socket"), IsEmpty());
}

TEST_F(Stop, ASignalLeavesThemForTheNextDaemon) {
  const Table table = session.ensure("t", {.rows = 1, .cols = 1});
  for (const int signal : {SIGTERM, SIGINT}) {
    table.add(Floats{1});
    daemon().signal(signal);
    EXPECT_EQ(daemon().wait(), 0);
    const auto says_how =
        AllOf(HasSubstr("'t'"), HasSubstr("mvd serve resumes them, and mvd stop --discard frees"));
    EXPECT_THAT(daemon_log(), says_how);
    EXPECT_THAT(run_mvd({"doctor"}).out, says_how);
    EXPECT_TRUE(ended(run_mvd({"stop", "--forget"}), 1, {"'t'", "--discard"}));
    table.add(Floats{1});
    start_daemon();
  }
  EXPECT_EQ(stat("t")["sum"], 4);
  daemon().kill();
  EXPECT_TRUE(ended(run_mvd({"stop"}), 3, {"expected"}));
  EXPECT_TRUE(ended(run_mvd({"stop", "--discard"}), 0));
  EXPECT_THAT(files_in_shm(), IsEmpty());
  EXPECT_TRUE(fails([&] { table.add(Floats{1}); }, MVD_STALE));
}

TEST_F(Stop, ASessionGoesOnWithTheNextDaemon) {
  ASSERT_TRUE(ended(run_mvd({"stop"}), 0));
  Child waiting([&] { session.ensure("t", {.rows = 1, .cols = 1}).add(Floats{1}); });
  start_daemon();
  EXPECT_EQ(waiting.wait(), 0);
  save(session, "t", path("t.npy"));
  EXPECT_THAT(all_of(session.open("t")), ElementsAre(1));
}

}  // namespace
}  // namespace mvd::test
