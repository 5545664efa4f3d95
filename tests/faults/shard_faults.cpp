// Three shards behind relays, with writers, two clients that replace a model, a saver and a
// follower. At random it cuts, parts and damages the links, and stops and kills any process:
//
//     fault_suite --gtest_filter='ShardFaults.*' --faults 100000 --seed 1
#include <fmt/format.h>
#include <csignal>

#include <map>
#include <thread>

#include "faults/lanes.h"
#include "faults/order_ledger.h"
#include "faults/plan.h"
#include "support/follower.h"
#include "support/relay.h"
#include "support/shards.h"

namespace mvd::test {
namespace {

class ShardFaults : public WithShards {
 protected:
  enum Part : std::size_t { kReplacer = Ledger::kWriters, kRival, kRenamer, kSaver, kParts };

  void begin() {
    start_daemon();  // for trying checkpoints
    witness_ = connect();
    start(3);
    for (const ListeningDaemon& daemon : daemons) relays_.emplace_back(daemon.port());
    session_ = connect({.address = address_of(daemons), .job = "suite"});
    Lanes::ensure_table(*session_);
    OrderLedger::ensure_tables(*session_);
    replace_model(*session_, kReplacer);
    checkpoint(*session_, path("checkpoint"), {.names = kept_});
    Words flags = {"--follow", address_of(relays_), "--only"};
    flags.insert(flags.end(), kept_.begin(), kept_.end());
    follower_.emplace(path("follower"), true, flags);
    ASSERT_TRUE(catches_up(path("follower")));
    reader_ = connect({.address = path("follower")});
  }

  void play_round() {
    for (std::size_t part = 0; part < kParts; ++part) start_actor(part);
    for (int faults = 0; faults < 16; ++faults, ++faults_) {
      rest(2000);
      cause_a_fault();
    }
    check_model();
    check_scratch();
    if (random_() % 8 == 0) try_checkpoint();
    const Model shown(*reader_, kept_);
    OrderLedger::expect_one_instant(shown);
    if (std::exchange(shown_, version_of(shown)) != version_of(shown))
      ++seen_["states of the follower"];
    const std::size_t writer = random_() % Ledger::kWriters;
    if (!actors_[writer]) return;
    const std::int64_t before = notes_->lanes.acknowledged(writer);
    EXPECT_TRUE(eventually([&] { return notes_->lanes.acknowledged(writer) > before; }))
        << "writer " << writer << " is stuck";
  }

  void end() {
    for (std::size_t part = 0; part < kParts; ++part) kill_actor(part);
    notes_->lanes.check_all(session_->open("lanes"));
    try_checkpoint();
    EXPECT_TRUE(eventually([&] {
      return catches_up(path("follower")) && version_of(Model(*reader_, kept_)) == check_model();
    }));
    for (std::size_t writer = 0; writer < Ledger::kWriters; ++writer)
      seen_["acknowledged adds"] += notes_->lanes.acknowledged(writer);
    seen_["adds in doubt"] = notes_->lanes.calls_in_doubt();
    seen_["replacements"] = notes_->replaced[0] + notes_->replaced[1];
    seen_["checkpoints"] = notes_->checkpoints;
    fmt::print("{} faults\n", faults_);
    for (const auto& [what, count] : seen_) fmt::print("{:>10} {}\n", count, what);
    for (const char* what : {"adds in doubt", "daemons killed", "acknowledged adds"})
      EXPECT_GT(seen_[what], 0) << what;
    EXPECT_GT(seen_["replacements"], 1);
  }

  int faults_ = 0;

 private:
  struct Notes {
    Lanes lanes;
    OrderLedger order;
    std::array<std::atomic<std::int64_t>, 2> begun;
    std::array<std::atomic<std::int64_t>, 2> replaced;  // the latest that was acknowledged
    std::atomic<std::int64_t> checkpoints;
  };

  void rest(std::uint64_t most_microseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % most_microseconds));
  }

  void cause_a_fault() {
    const std::uint64_t choice = random_() % 64;
    const std::size_t shard = random_() % daemons.size();
    const Relay& relay = relays_[shard];
    if (choice < 20) {
      strike(relay->cut_after, "cuts");
    } else if (choice < 40) {
      relay->flipped_bit = static_cast<int>(random_() % 8);
      strike(relay->flip_after, "flipped bits");
    } else if (choice < 48) {
      relay->is_parted = true;
      random_() % 2000 == 0 ? std::this_thread::sleep_for(2500ms) : rest(4000);  // past the grace
      relay->is_parted = false;
      ++seen_["partitions"];
    } else if (choice < 54) {
      const std::size_t part = random_() % kParts;
      const Child& stopped = choice < 51 && actors_[part] ? *actors_[part] : daemons[shard].child();
      stopped.signal(SIGSTOP);
      rest(4000);
      stopped.signal(SIGCONT);
      ++seen_["stops"];
    } else if (choice < 62) {
      const std::size_t part = random_() % kParts;
      start_actor(part);
      kill_actor(part);
      ++seen_["clients killed"];
    } else if (choice == 62 || random_() % 4 > 0) {
      daemons[shard].restart();
      ++seen_["daemons killed"];
    } else {
      follower_->restart();
      ++seen_["followers killed"];
    }
  }

  // It counts only once traffic has met it.
  void strike(std::atomic<std::int64_t>& after, const char* what) {
    after = static_cast<std::int64_t>(random_() % 3000);
    for (int waits = 0; after >= 0 && waits < 200; ++waits) std::this_thread::sleep_for(100us);
    after.exchange(-1) < 0 ? ++seen_[what] : --faults_;
  }

  void kill_actor(std::size_t part) {
    if (!actors_[part]) return;
    actors_[part]->signal(SIGKILL);
    EXPECT_EQ(actors_[part]->wait(), 128 + SIGKILL) << "part " << part;
    actors_[part].reset();
  }

  // A call may fail for a daemon's death, or for a partition that has outlasted the grace.
  void start_actor(std::size_t part) {
    if (actors_[part]) return;
    actors_[part].emplace([this, part, seed = random_()] {
      // The first writer maps the second shard.
      if (part > 0) setenv("MVD_FORCE_TCP", "1", 1);
      for (std::mt19937_64 random(seed); !HasFailure(); std::this_thread::sleep_for(1ms)) {
        std::optional<Session> session;
        try {
          session = connect({.address = address_of(relays_), .job = std::to_string(random())});
          act(*session, part, random);
        } catch (const Error& error) {
          // A first handshake that is damaged at every try looks like a wrong token.
          EXPECT_TRUE(error.status() == MVD_UNAVAILABLE || error.status() == MVD_STALE ||
                      (!session && error.status() == MVD_MISMATCH))
              << "part " << part << ": " << error.what();
        }
      }
    });
  }

  void act(const Session& session, std::size_t part, std::mt19937_64& random) {
    if (part < Ledger::kWriters) {
      const Table lanes = Lanes::ensure_table(session);
      const OrderLedger::Tables ordered = OrderLedger::ensure_tables(session);
      while (!HasFailure()) {
        notes_->lanes.write(lanes, part, random);
        notes_->order.write(ordered, part);
      }
    }
    for (; !HasFailure(); std::this_thread::sleep_for(std::chrono::milliseconds(random() % 30))) {
      if (part == kSaver) {
        checkpoint(session, path("checkpoint"), {.names = kept_});
        ++notes_->checkpoints;
      } else {
        part == kRenamer ? change_scratch(session, random) : replace_model(session, part);
      }
    }
  }

  // A version is twice the count of its client's tries, and 1 more for the rival.
  void replace_model(const Session& session, std::size_t part) {
    const std::size_t who = part - kReplacer;
    const std::int64_t number = ++notes_->begun[who];
    const Transaction version(session);
    for (const char* name : {"a", "b"}) {
      session.publish(name, {.rows = 12, .cols = 32, .type = Type::i64}, Rows::all(),
                      std::vector(12UL * 32, 2 * number + static_cast<std::int64_t>(who)),
                      {.replace = true, .transaction = version});
    }
    version.commit();
    notes_->replaced[who] = number;
  }

  static std::int64_t version_of(const Model& model) {
    const auto values = all_of<std::int64_t>(model.table("a"));
    EXPECT_THAT(values, Each(values[0])) << "a table mixes two versions";
    EXPECT_THAT(all_of<std::int64_t>(model.table("b")), Each(values[0])) << "the model does";
    return values[0];
  }

  std::int64_t check_model() {
    const std::array<std::int64_t, 2> floors = {notes_->replaced[0], notes_->replaced[1]};
    const std::int64_t version = version_of(Model(*session_, {"a", "b"}));
    EXPECT_GE(version / 2, floors[version % 2]) << "a replacement is lost";
    return version;
  }

  static void change_scratch(const Session& session, std::mt19937_64& random) {
    try {
      session.ensure("scratch", {.rows = 12, .cols = 256, .init = Init::constant(7)});
      if (random() % 2 == 0) session.resize("scratch", 40);
    } catch (const Error& error) {
      // It was resized or removed by one who was killed.
      if (error.status() != MVD_MISMATCH && error.status() != MVD_NOT_FOUND) throw;
    }
    try {
      session.remove("scratch");
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND) throw;
    }
  }

  void check_scratch() {
    try {
      EXPECT_EQ(sole_value(session_->open("scratch", Access::pinned)), 7);
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), MVD_NOT_FOUND) << error.what();
    }
  }

  void try_checkpoint() {
    restore(*witness_, path("checkpoint"));
    const Model model(*witness_, kept_);
    OrderLedger::expect_one_instant(model);
    version_of(model);
    ++seen_["checkpoints restored"];
  }

  const Words kept_ = {"a", "b", OrderLedger::kRings, OrderLedger::kTurns};  // saved and followed
  const Shared<Notes> notes_;
  std::mt19937_64 random_{plan.seed};
  std::deque<Relay> relays_;
  std::optional<ListeningDaemon> follower_;
  std::optional<Session> session_;
  std::optional<Session> witness_;
  std::optional<Session> reader_;
  std::array<std::optional<Child>, kParts> actors_;
  std::int64_t shown_ = 0;
  std::map<std::string, std::int64_t> seen_;
};

TEST_F(ShardFaults, TearLoseDoubleAndMixNothing) {
  begin();
  constexpr int kFaultsInAReport = 10'000;
  while (faults_ < plan.faults && !HasFailure()) {
    const int reported = faults_ / kFaultsInAReport;
    play_round();
    if (faults_ / kFaultsInAReport > reported) fmt::print(stderr, "{} faults\n", faults_);
  }
  end();
}

}  // namespace
}  // namespace mvd::test
