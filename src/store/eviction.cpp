#include "store/eviction.h"

#include <boost/container/static_vector.hpp>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/scope_exit.h"

namespace mvd::core {
namespace {

// The worst sixteenth of a sample goes, one at a time. A sample of 16 for each would cost the same,
// but with half of the keys in heavy use, it would take one of those every 65,000 evictions.
constexpr std::size_t kSampled = 512;
constexpr std::size_t kSampledForEach = 16;

struct Victim {
  std::uint64_t row;
  Usage usage;
};
using Victims = boost::container::static_vector<Victim, kSampled>;

Usage usage_of(const KeyIndex& index, std::uint64_t row) {
  Usage& usage = index.usage()[row];
  return {std::atomic_ref(usage.count).load(std::memory_order_relaxed),
          std::atomic_ref(usage.last_use).load(std::memory_order_relaxed)};
}

// Unless its key has been used since, or has gone.
void evict(const Store& store, Writer& writer, const Victim& victim) {
  const KeyIndex& index = *store.index();
  const std::uint64_t word = index.word_in(victim.row);
  writer.lock(index.stripe_of_word(word));
  const ScopeExit unlock([&] { writer.unlock(); });
  const Usage usage = usage_of(index, victim.row);
  if (usage.last_use == victim.usage.last_use && usage.count == victim.usage.count)
    index.evict(writer, word, victim.row);
}

// The worst comes last. A small table is looked at whole, and so evicts exactly by its rule.
void choose_victims(const Store& store, Victims& victims) {
  const KeyIndex& index = *store.index();
  const std::uint64_t rows = index.rows().used();
  const bool is_whole = rows <= kSampled;
  std::minstd_rand random(static_cast<std::uint32_t>(time_of_use()));
  std::uniform_int_distribution<std::uint64_t> any_row(0, rows - 1);
  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(rows, kSampled); ++i) {
    victims.push_back({is_whole ? i : any_row(random), {}});
    prefetch<Intent::kLater>(index.usage() + victims.back().row);
  }
  for (Victim& victim : victims) victim.usage = usage_of(index, victim.row);
  const auto is_free = [](const Victim& victim) { return victim.usage.last_use == 0; };
  victims.erase(std::remove_if(victims.begin(), victims.end(), is_free), victims.end());
  if (victims.empty()) return;

  const bool by_count = store.spec().eviction.by == MVD_EVICT_LFU;
  const auto worth = [by_count](const Victim& victim) {
    return std::pair(by_count ? victim.usage.count : 0, victim.usage.last_use);
  };
  const std::size_t kept = std::max<std::size_t>(1, victims.size() / kSampledForEach);
  std::ranges::partial_sort(victims, victims.begin() + static_cast<std::ptrdiff_t>(kept), {},
                            worth);
  victims.resize(kept);
  // A key that comes meanwhile may be worse than those with a higher count.
  while (is_whole && by_count && victims.back().usage.count > 1 && victims.size() > 1)
    victims.pop_back();
  std::ranges::reverse(victims);
  for (const Victim& victim : victims) index.expect_word_in(victim.row);
}

}  // namespace

std::int64_t time_of_use() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<std::int64_t>(std::chrono::nanoseconds(now).count(), 1);
}

bool evict_one(const Store& store, Writer& writer) {
  thread_local std::uint64_t table = 0;
  thread_local Victims victims;
  if (std::exchange(table, store.salt()) != store.salt()) victims.clear();
  if (victims.empty()) choose_victims(store, victims);
  if (victims.empty()) return false;
  const Victim victim = victims.back();
  victims.pop_back();
  if (victim.row < store.index()->rows().used()) evict(store, writer, victim);
  return true;
}

// Time in a checkpoint does not count, or a restore of an old one would lose the model at once.
void expire(const Store& store, RowRange rows, const Caller& caller) {
  const std::chrono::duration<double> ttl(store.spec().eviction.ttl);
  const std::int64_t oldest =
      time_of_use() - std::chrono::duration_cast<std::chrono::nanoseconds>(ttl).count();
  if (store.created() > oldest) return;
  std::optional<Writer> writer;
  for (std::uint64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const Usage usage = usage_of(*store.index(), row);
    if (usage.last_use == 0 || usage.last_use > oldest) continue;
    if (!writer) writer.emplace(store.stripes(), caller);
    evict(store, *writer, {row, usage});
  }
}

}  // namespace mvd::core
