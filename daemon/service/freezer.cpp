#include "service/freezer.h"

#include <algorithm>

namespace mvd::daemon {

void Freezer::keep(const std::string& cut, Frozen frozen) {
  const std::optional<Frozen> earlier = take(cut);  // its pause ends before its objects go
  const std::lock_guard lock(mutex_);
  cuts_.emplace(cut, std::move(frozen));
}

std::optional<Freezer::Frozen> Freezer::take(const std::string& cut) {
  const std::lock_guard lock(mutex_);
  const auto taken = cuts_.extract(cut);
  if (!taken) return std::nullopt;
  return std::move(taken.mapped());
}

bool Freezer::is_draining() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(cuts_, [](const auto& cut) { return cut.second.copied.has_value(); });
}

bool Freezer::is_still(const std::string& cut, const core::Caller& caller) {
  const std::lock_guard lock(mutex_);
  const auto found = cuts_.find(cut);
  return found == cuts_.end() || !found->second.pause->await_calls(Clock::time_point(), caller);
}

core::Json Freezer::thaw(const std::string& cut) {
  const std::optional<Frozen> frozen = take(cut);
  if (!frozen) return {{"held", false}, {"paused", 0}};
  const bool has_held = frozen->pause->end();
  return {{"held", has_held},
          {"paused", std::chrono::duration<double>(Clock::now() - frozen->since).count()}};
}

// With no writer waiting, a pause may outlast its lease and still hold.
void Freezer::drop_expired() {
  constexpr std::chrono::seconds kTimeToSpare{2};
  const std::lock_guard lock(mutex_);
  std::erase_if(cuts_, [&](const auto& entry) {
    return Clock::now() > entry.second.since + entry.second.lease + kTimeToSpare;
  });
}

}  // namespace mvd::daemon
