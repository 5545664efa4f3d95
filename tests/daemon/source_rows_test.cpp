// A follower's knowledge of which keys are left, from news of rows that comes in any order.
#include "follow/source_rows.h"

#include <random>
#include <set>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class NewsOfRows : public WithDaemon {};

TEST_F(NewsOfRows, AKeyGoesWhenNoRowHasItThoughSeveralHadItMeanwhile) {
  constexpr std::size_t kRows = 12;
  const Table copy = session.ensure("t", {.kind = Kind::keyed, .rows = kRows, .cols = 1});
  const auto shard = shard_of("t");
  mvd::daemon::SourceRows source(shard->spec());
  std::array<std::uint64_t, kRows> keys{};  // 0 for none
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<mvd::daemon::SourceRows::Row> news;
    for (std::size_t row = 0; row < kRows; ++row) {
      if (random() % 3 != 0) continue;
      keys[row] = random() % 10;
      news.push_back({row, std::as_bytes(std::span(&keys[row], keys[row] != 0 ? 1 : 0))});
    }
    const core::KeyList gone = source.reassign(news, *shard);
    EXPECT_EQ(copy.erase(gone.ids()), gone.size());
    for (const auto& [row, key] : news) {
      if (!key.empty()) copy.set(std::array{keys[row]}, Floats{1});
    }
    std::set<std::uint64_t> wanted(keys.begin(), keys.end());
    wanted.erase(0);
    ASSERT_THAT(copy.keys(), testing::UnorderedElementsAreArray(wanted)) << round;
  }
}

}  // namespace
}  // namespace mvd::test
