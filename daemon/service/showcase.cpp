#include "service/showcase.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "recovery/records.h"

namespace mvd::daemon {

bool Showcase::was_follower() const { return journal_.has(record::kFollower); }

// The copies that the journal lacks have been marked removed, so readers find only these.
void Showcase::adopt() {
  if (!was_follower()) return;
  const std::uint64_t instant = journal_.find(record::kFollower);
  for (const ObjectPtr& object : catalog_.objects()) {
    if (const core::Shard* const table = object->shard();
        table != nullptr && !table->tenure().covers(instant)) {
      table->tenure().until = core::Tenure::kNever;
      table->tenure().since = instant;
    }
  }
  presence_.page().shown = instant;
}

void Showcase::begin_following(std::string source, std::function<void()> stop) {
  const std::scoped_lock lock(ending_, mutex_);
  journal_.commit(change_of(record::kFollower, presence_.page().shown.load()));
  source_ = std::move(source);
  stop_ = std::move(stop);
  presence_.page().follows = has_followed_ = is_following_ = true;
}

bool Showcase::end_following(core::Json change) {
  const std::lock_guard one_at_a_time(ending_);
  if (!is_following_) return false;
  stop_();
  change[record::kFollower] = nullptr;
  journal_.commit(change);
  // The copies that are shown will now be written to, so a save that holds them must fail.
  const std::lock_guard lock(mutex_);
  holds_.clear();
  presence_.page().follows = is_following_ = false;
  spdlog::info("follows no more, and takes writes");
  return true;
}

void Showcase::check_writable(const std::string& name) const {
  if (!is_following_) return;
  const std::lock_guard lock(mutex_);
  core::fail(MVD_READ_ONLY,
             "cannot create or change '{}' on a follower; do that on its source, {}, or promote it "
             "with mvd promote",
             name, source_);
}

void Showcase::commit_instant(std::uint64_t instant, std::span<const ObjectPtr> shown,
                              std::span<const ObjectPtr> objects,
                              const std::set<ObjectPtr>& spared) {
  const auto for_each_table_only_in = [](std::span<const ObjectPtr> some,
                                         std::span<const ObjectPtr> others, const auto& visit) {
    const std::set<ObjectPtr> shared(others.begin(), others.end());
    for (const ObjectPtr& object : some) {
      if (object->shard() != nullptr && !shared.contains(object)) visit(object->shard()->tenure());
    }
  };
  catalog_.turn_over(objects, spared, change_of(record::kFollower, instant), [&] {
    for_each_table_only_in(shown, objects, [&](core::Tenure& old) { old.until = instant; });
    for_each_table_only_in(objects, shown, [&](core::Tenure& next) {
      next.until = core::Tenure::kNever;
      next.since = instant;
    });
    presence_.page().shown = instant;
  });
}

void Showcase::show(std::span<const ObjectPtr> objects, const std::set<ObjectPtr>& spared,
                    Clock::time_point time) {
  const std::vector<ObjectPtr> shown = catalog_.objects();  // outlives the lock: unmapping is slow
  const std::lock_guard lock(mutex_);
  core::ControlPage& page = presence_.page();
  if (!std::ranges::equal(shown, objects)) commit_instant(page.shown + 1, shown, objects, spared);
  page.shown_at = time.time_since_epoch().count();
}

void Showcase::note_failure(std::string failure) {
  const std::lock_guard lock(mutex_);
  if (failure == failure_) return;
  failure.empty() ? spdlog::info("follows {} again", source_)
                  : spdlog::warn("cannot follow {}, and keeps trying: {}", source_, failure);
  failure_ = std::move(failure);
}

core::Json Showcase::facts() const {
  core::Json facts = {{"follows", nullptr}, {"lag", nullptr}, {"follow_failure", nullptr}};
  if (!is_following_) return facts;
  const std::lock_guard lock(mutex_);
  facts["follows"] = source_;
  if (const Clock::duration since_boot(presence_.page().shown_at); since_boot.count() != 0)
    facts["lag"] =
        std::chrono::duration<double>(Clock::now().time_since_epoch() - since_boot).count();
  if (!failure_.empty()) facts["follow_failure"] = failure_;
  return facts;
}

core::Message Showcase::hold(const std::string& id) {
  if (!is_following_) return {};
  Held held{allocator_.allocate_bookkeeping("a hold", sizeof(core::SegmentHeader)).segment};
  core::Message reply{.body = {{"object", "hold"}, {"bytes", held.lease->size()}}};
  reply.descriptors.push_back(held.lease->lend(false));
  const std::lock_guard lock(mutex_);
  for (const ObjectPtr& object : catalog_.objects()) {
    held.objects[object->name()] = object;
    if (const core::Shard* const table = object->shard())
      held.pins.push_back(presence_.control().pin(table->salt()));
  }
  holds_.insert_or_assign(id, std::move(held));
  return reply;
}

ObjectPtr Showcase::find_held(const std::string& id, const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto held = holds_.find(id);
  if (held == holds_.end())
    core::fail(MVD_STALE,
               "the follower no longer holds the instant; it has been restarted or promoted");
  const auto found = held->second.objects.find(name);
  return found != held->second.objects.end() ? found->second : nullptr;
}

void Showcase::drop_unused_holds() {
  std::vector<Held> dropped;  // outlives the lock, because unmapping is slow
  const std::lock_guard lock(mutex_);
  for (auto held = holds_.begin(); held != holds_.end();) {
    if (held->second.lease->in_use()) {
      ++held;
    } else {
      dropped.push_back(std::move(holds_.extract(held++).mapped()));
    }
  }
}

}  // namespace mvd::daemon
