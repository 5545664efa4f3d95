#include "service/catalog.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/scope_exit.h"
#include "recovery/records.h"

namespace mvd::daemon {
namespace {

std::string object_key(const Object& object) {
  return record::kObject + std::to_string(object.serial());
}

}  // namespace

bool Catalog::is_unsettled(const std::string& name) const {
  const auto found = objects_.find(name);
  return (found != objects_.end() && !found->second) || renewed_.contains(name);
}

bool Catalog::has(const Object& object) const {
  const auto found = objects_.find(object.name());
  return found != objects_.end() && found->second.get() == &object;
}

void Catalog::check_open() const {
  if (is_closed_) core::fail(MVD_STALE, "the session is stale: its job has ended");
}

core::Json Catalog::record_of(const Object& object) const {
  core::Json record = object.record();
  record["job"] = job_;
  return change_of(object_key(object), std::move(record));
}

ObjectPtr Catalog::find_or_create(const std::string& name, const core::Spec& spec,
                                  Allocator& allocator) {
  ObjectPtr table;  // outlives the lock, because unmapping is slow
  std::unique_lock lock(registry_.mutex);
  registry_.settled.wait(lock, [&] { return !is_unsettled(name); });
  const auto [entry, is_new] = objects_.emplace(name, nullptr);
  if (!is_new) return entry->second;
  const core::ScopeExit settle([&, entry = entry] {
    if (!lock) lock.lock();
    if (!entry->second) objects_.erase(entry);
    registry_.settled.notify_all();
  });
  lock.unlock();
  table = std::make_shared<Object>(name, spec, allocator);
  table->mark_saved();  // it can be made again
  lock.lock();
  check_open();
  registry_.journal.commit(record_of(*table));
  return entry->second = table;
}

const Catalog::Entry* Catalog::install(Registry& registry, std::span<const Entry> entries,
                                       core::Json change, bool is_decided) {
  std::vector<ObjectPtr> had;  // outlives the lock, because unmapping is slow
  std::unique_lock lock(registry.mutex);
  registry.settled.wait(lock, [&] {
    return std::ranges::none_of(
        entries, [](const Entry& entry) { return entry.catalog->is_unsettled(entry.name); });
  });
  for (const Entry& entry : entries) {
    const auto& [catalog, name, object, is_forced, unseals_as] = entry;
    if (!is_decided) catalog->check_open();
    const auto found = catalog->objects_.find(name);
    const ObjectPtr& old =
        had.emplace_back(found != catalog->objects_.end() ? found->second : nullptr);
    if (!is_forced && (old != nullptr) == (object != nullptr)) return &entry;
    if (object && !catalog->is_closed_) change.update(catalog->record_of(*object));
    if (!old) continue;
    core::Json& record = change[object_key(*old)] = nullptr;
    if (unseals_as == 0) continue;
    record = catalog->record_of(*old).front();
    if (old->is_one_of_shards()) record["spec"]["share"]["table"] = unseals_as;
    record.erase("sealed");
  }
  // To remove must work where there is no room.
  const bool may_fail = !is_decided && std::ranges::any_of(entries, [](const Entry& entry) {
    return entry.object || entry.unseals_as != 0;
  });
  may_fail ? registry.journal.commit(change) : registry.journal.note(change);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [catalog, name, object, is_forced, unseals_as] = entries[i];
    if (unseals_as != 0) {
      if (had[i]) std::exchange(had[i], nullptr)->set_lineage({unseals_as});
    } else if (object && !catalog->is_closed_) {
      catalog->objects_[name] = object;
    } else {
      catalog->objects_.erase(name);
    }
  }
  for (const ObjectPtr& old : had) {
    if (old) old->mark_removed();
  }
  return nullptr;
}

bool Catalog::renew(const std::string& name, const std::function<ObjectPtr(const Object&)>& make) {
  ObjectPtr old;  // these outlive the lock, because unmapping is slow
  ObjectPtr next;
  std::unique_lock lock(registry_.mutex);
  registry_.settled.wait(lock, [&] { return !is_unsettled(name); });
  const auto found = objects_.find(name);
  if (found == objects_.end()) return false;
  old = found->second;
  renewed_.insert(name);
  const core::ScopeExit settle([&] {
    if (!lock) lock.lock();
    if (has(*old) && old->shard() != nullptr) old->shard()->mark_removed(false);
    renewed_.erase(name);
    registry_.settled.notify_all();
  });
  lock.unlock();
  next = make(*old);
  lock.lock();
  if (!next || !has(*old)) return has(*old);
  core::Json change = record_of(*next);
  change[object_key(*old)] = nullptr;
  registry_.journal.commit(change);
  objects_[name] = next;
  return true;
}

void Catalog::turn_over(std::span<const ObjectPtr> next, const std::set<ObjectPtr>& spared,
                        core::Json change, const std::function<void()>& switch_over) {
  std::map<std::string, ObjectPtr> others;  // outlives the lock, because unmapping is slow
  for (const ObjectPtr& object : next) others[object->name()] = object;
  const std::lock_guard lock(registry_.mutex);
  for (const ObjectPtr& object : next) {
    if (!has(*object)) change.update(record_of(*object));
  }
  std::vector<ObjectPtr> displaced;
  for (const auto& [name, object] : objects_) {
    if (!others.contains(name) || others.at(name) != object)
      change[object_key(*displaced.emplace_back(object))] = nullptr;
  }
  registry_.journal.commit(change);
  objects_.swap(others);
  for (const ObjectPtr& object : displaced) {
    if (!spared.contains(object)) object->mark_removed();
  }
  switch_over();
}

void Catalog::adopt(const ObjectPtr& object) {
  const std::lock_guard lock(registry_.mutex);
  objects_[object->name()] = object;
}

void Catalog::record_again(const Object& object) {
  const std::lock_guard lock(registry_.mutex);
  if (has(object)) registry_.journal.note(record_of(object));
}

ObjectPtr Catalog::find(const std::string& name) const {
  std::unique_lock lock(registry_.mutex);
  registry_.settled.wait(lock, [&] { return !renewed_.contains(name); });
  const auto found = objects_.find(name);
  return found != objects_.end() ? found->second : nullptr;
}

std::vector<ObjectPtr> Catalog::find_all(Registry& registry, std::span<const Name> names) {
  std::vector<ObjectPtr> all;
  const std::lock_guard lock(registry.mutex);
  for (const auto& [catalog, name] : names) {
    const bool has_it = catalog != nullptr && catalog->objects_.contains(name);
    all.push_back(has_it ? catalog->objects_.at(name) : nullptr);
  }
  return all;
}

std::vector<ObjectPtr> Catalog::objects() const {
  std::vector<ObjectPtr> complete;
  const std::lock_guard lock(registry_.mutex);
  for (const auto& [name, object] : objects_) {
    if (object) complete.push_back(object);
  }
  return complete;
}

bool Catalog::remove(const Object& object) {
  const std::lock_guard lock(registry_.mutex);
  if (!has(object)) return false;
  registry_.journal.note(change_of(object_key(object), nullptr));
  object.mark_removed();
  spdlog::info("removed {} '{}'", object.kind(), object.name());
  objects_.erase(object.name());
  return true;
}

std::vector<ObjectPtr> Catalog::remove_if(const std::function<bool(const Object&)>& is_to_go) {
  std::vector<ObjectPtr> removed = objects();
  std::erase_if(removed,
                [&](const ObjectPtr& object) { return !is_to_go(*object) || !remove(*object); });
  return removed;
}

std::vector<ObjectPtr> Catalog::close() {
  {
    const std::lock_guard lock(registry_.mutex);
    is_closed_ = true;
  }
  return remove_if([](const Object& /*any*/) { return true; });
}

}  // namespace mvd::daemon
