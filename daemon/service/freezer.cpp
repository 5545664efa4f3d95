#include "service/freezer.h"

namespace mvd::daemon {

void Freezer::keep(const std::string& cut, std::unique_ptr<core::Pause> pause,
                   std::vector<ObjectPtr> objects, std::chrono::milliseconds lease) {
  const std::lock_guard lock(mutex_);
  cuts_.emplace(cut, Frozen{std::move(objects), std::move(pause), Clock::now(), lease});
}

core::Json Freezer::thaw(const std::string& cut) {
  std::unique_lock lock(mutex_);
  const auto taken = cuts_.extract(cut);
  lock.unlock();
  if (!taken) return {{"held", false}, {"paused", 0}};
  const Frozen& frozen = taken.mapped();
  const bool has_held = frozen.pause->end();
  return {{"held", has_held},
          {"paused", std::chrono::duration<double>(Clock::now() - frozen.since).count()}};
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
