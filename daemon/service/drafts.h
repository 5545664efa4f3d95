#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "service/object.h"

namespace mvd::daemon {

// Objects that clients are still filling. Any thread may call it.
class Drafts {
 public:
  // The object has been lent already, or it would count as abandoned.
  std::uint64_t add(ObjectPtr object) {
    const std::lock_guard lock(mutex_);
    drafts_.emplace(++serial_, std::move(object));
    return serial_;
  }

  ObjectPtr find(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = drafts_.find(id);
    if (found == drafts_.end())
      core::fail(MVD_STALE, "the daemon no longer has the object that was being filled");
    return found->second;
  }

  ObjectPtr take(std::uint64_t id) {
    ObjectPtr draft = find(id);
    const std::lock_guard lock(mutex_);
    drafts_.erase(id);
    return draft;
  }

  // A draft that nobody maps will never be finished, whether its client died or gave up.
  void drop_abandoned() {
    std::vector<ObjectPtr> dropped;  // outlives the lock, because unmapping is slow
    const std::lock_guard lock(mutex_);
    std::erase_if(drafts_, [&](const auto& draft) {
      if (draft.second->segment().in_use()) return false;
      dropped.push_back(draft.second);
      return true;
    });
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, ObjectPtr> drafts_;
  std::uint64_t serial_ = 0;
};

}  // namespace mvd::daemon
