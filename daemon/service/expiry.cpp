#include "service/expiry.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <condition_variable>

#include "base/error.h"
#include "store/eviction.h"

namespace mvd::daemon {
namespace {

constexpr std::chrono::duration<double> kTurnPeriod{0.1};
// So a key outstays its ttl by at most an eighth, or by one period.
constexpr double kRoundsInATtl = 8;
constexpr std::uint64_t kRowsAtOnce = 1 << 14;

}  // namespace

Expiry::Expiry(Service& service)
    : service_(service), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Expiry::run(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  for (Turns turns;
       !never.wait_for(lock, stop, kTurnPeriod, [&] { return stop.stop_requested(); });)
    turns = take_turn(turns, stop);
}

Expiry::Turns Expiry::take_turn(const Turns& before, const std::stop_token& stop) const {
  core::Caller caller = service_.own_caller();
  caller.limit.seconds = kTurnPeriod.count();
  // Then keys go when they have gone from the source.
  const bool follows = service_.showcase().is_following();
  std::vector<Service::Listed> tables = service_.objects();
  std::erase_if(tables, [&](const Service::Listed& each) {
    return each.object->shard() == nullptr || each.object->shard()->spec().eviction.ttl == 0 ||
           (follows && !each.job);
  });
  Turns turns;
  for (const auto& [object, job] : tables) {
    const core::Shard* const table = object->shard();
    const std::uint64_t rows = table->index()->rows().used();
    const auto known = before.find(object->serial());
    std::uint64_t& next = turns[object->serial()];
    if (known != before.end() && known->second < rows) next = known->second;
    const double share =
        std::min(1.0, kRoundsInATtl * kTurnPeriod.count() / table->spec().eviction.ttl);
    const auto due = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(rows)));
    // A table that is being saved for the last time is stale, and must stay as it is.
    for (const std::uint64_t end = std::min(rows, next + due);
         next < end && !stop.stop_requested() && !table->is_removed();) {
      const core::RowRange some = {next, std::min(kRowsAtOnce, end - next)};
      next += some.count;
      try {
        core::expire(*table, some, caller);
      } catch (const core::Error& error) {  // a stopped writer's keys wait for the next round
        spdlog::debug("cannot expire keys: {}", error.what());
      }
    }
  }
  return turns;
}

}  // namespace mvd::daemon
