#include "service/catalog.h"

#include <spdlog/spdlog.h>

namespace mvd::daemon {

ObjectPtr Catalog::find_settled(const std::string& name, std::unique_lock<std::mutex>& lock) {
  for (auto found = objects_.find(name); found != objects_.end(); found = objects_.find(name)) {
    if (found->second) return found->second;
    settled_.wait(lock);
  }
  return nullptr;
}

ObjectPtr Catalog::find_or_create(const std::string& name, const core::Spec& spec, Store& store) {
  std::unique_lock lock(mutex_);
  if (ObjectPtr found = find_settled(name, lock)) return found;
  const auto entry = objects_.emplace(name, nullptr).first;
  lock.unlock();

  ObjectPtr table;
  try {
    table = std::make_shared<Object>(name, spec, store);
  } catch (...) {
    lock.lock();
    objects_.erase(entry);
    settled_.notify_all();
    throw;
  }
  lock.lock();
  entry->second = table;
  settled_.notify_all();
  return table;
}

bool Catalog::install(const ObjectPtr& object, bool replace) {
  ObjectPtr old;  // outlives the lock, because unmapping is slow
  std::unique_lock lock(mutex_);
  old = find_settled(object->name(), lock);
  if (old && !replace) return false;
  objects_[object->name()] = object;
  if (old) old->mark_removed();
  return true;
}

ObjectPtr Catalog::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(name);
  return found != objects_.end() ? found->second : nullptr;
}

bool Catalog::remove(const std::string& name, const Object* only) {
  ObjectPtr object;  // outlives the lock, because unmapping is slow
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(name);
  if (found == objects_.end() || !found->second || (only != nullptr && found->second.get() != only))
    return false;
  object = found->second;
  object->mark_removed();
  objects_.erase(found);
  spdlog::info("removed {} '{}'", object->kind(), name);
  return true;
}

std::vector<ObjectPtr> Catalog::objects() const {
  std::vector<ObjectPtr> complete;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, object] : objects_) {
    if (object) complete.push_back(object);
  }
  return complete;
}

}  // namespace mvd::daemon
