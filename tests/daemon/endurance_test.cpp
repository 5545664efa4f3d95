// What a daemon lives through: clients that keep dying, and one that scribbles.
#include <csignal>
#include <fstream>
#include <random>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Endurance = WithDaemon;

// MVD_TEST_CYCLES makes it longer.
const int kDeathCycles =
    std::getenv("MVD_TEST_CYCLES") != nullptr ? std::atoi(std::getenv("MVD_TEST_CYCLES")) : 300;

TEST_F(Endurance, SlotsDescriptorsAndMemoryReturnAfterClientsDie) {
  const Table table = session.ensure("t", {.rows = 2, .cols = 100});
  const std::string facts = "/proc/" + std::to_string(daemon().pid());
  const auto holdings = [&] {
    const Json report = stat();
    std::ifstream maps(facts + "/maps");
    std::size_t segments = 0;
    for (std::string line; std::getline(maps, line);)
      segments += line.find("/dev/shm/") != std::string::npos ? 1 : 0;
    return Json{report["memory_used"], report["workers"], segments,
                std::distance(std::filesystem::directory_iterator(facts + "/fd"), {})};
  };
  Json before;
  ASSERT_TRUE(eventually([&] { return holdings() == std::exchange(before, holdings()); }));
  for (int cycle = 0; cycle < kDeathCycles; ++cycle) {
    Child client([&] {
      const Session own = connect({.job = std::to_string(cycle)});
      const Group group = own.join();
      group.save_snapshot({1});
      own.ensure("own", {.rows = 1, .cols = 1, .lifetime = Lifetime::job});
      transform_rows<float>(own.open("t"), {0}, [](auto...) { raise(SIGKILL); });
    });
    ASSERT_EQ(client.wait(), 128 + SIGKILL);
  }
  EXPECT_TRUE(eventually([&] { return holdings() == before; })) << holdings() << before;
  EXPECT_EQ(stat("t")["repairs"], kDeathCycles);
  const auto shard = shard_of("t");
  for (std::size_t slot = 0; slot < shard->layout().slot_count; ++slot)
    EXPECT_EQ(shard->stripes().slot(slot).owner, core::kNobody);
}

TEST_F(Endurance, AScribbledTableHarmsNeitherTheDaemonNorOtherTables) {
  const Table other =
      session.ensure("other", {.rows = 100, .cols = 100, .init = Init::constant(3)});
  setenv("MVD_TIMEOUT", "0.05", 1);
  for (int seed = 0; seed < 12; ++seed) {
    Child scribbler([&] {
      const Session own = connect({.timeout = 60s});
      own.ensure("t", {.kind = seed % 2 == 0 ? Kind::keyed : Kind::matrix,
                       .rows = 64,
                       .cols = 8,
                       .optimizer = {"adam"}})
          .add({0}, Floats(8));
      const auto shard = shard_of("t");
      std::optional<core::ClientId> id;
      transform_rows<float>(own.open("t"), {0}, [&](auto...) {
        for (std::size_t slot = 0; slot < shard->layout().slot_count && !id; ++slot) {
          if (shard->stripes().slot(slot).owner != core::kNobody)
            id = shard->stripes().slot(slot).owner;
        }
        // Noise, or small numbers that pass for offsets; and every slot ours, so that it is
        // repaired.
        std::mt19937_64 random(seed);
        const std::span words(shard->mapping().at<std::uint64_t>(0), shard->mapping().size() / 8);
        for (std::uint64_t& word :
             words.subspan(seed % 3 == 0 ? 0 : shard->layout().stripes_offset / 8))
          word = random() >> (seed < 6 ? 0 : random() % 64);
        for (std::size_t slot = 0; slot < shard->layout().slot_count; ++slot)
          shard->stripes().slot(slot).owner = *id;
        raise(SIGKILL);
      });
    });
    ASSERT_EQ(scribbler.wait(), 128 + SIGKILL);
    for (const Words& command : {Words{"stat", "t"}, Words{"checkpoint", path("c")}})
      EXPECT_LT(run_mvd(command).status, 128);
    session.remove("t");
  }
  EXPECT_TRUE(daemon().running());
  EXPECT_THAT(all_of(other), Each(3));
}

}  // namespace
}  // namespace mvd::test
