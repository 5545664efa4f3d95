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
  struct Draft {
    ObjectPtr object;
    std::string set = {};    // of those that are published together
    std::string owner = {};  // the job that one of a set is for, if any
  };

  // The object has been lent already, or it would count as abandoned.
  std::uint64_t add(Draft draft) {
    const std::lock_guard lock(mutex_);
    drafts_.emplace(++serial_, std::move(draft));
    return serial_;
  }

  Draft find(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = drafts_.find(id);
    if (found == drafts_.end())
      core::fail(MVD_STALE, "the daemon no longer has the object that was being filled");
    return found->second;
  }

  ObjectPtr take(std::uint64_t id) {
    ObjectPtr draft = find(id).object;
    const std::lock_guard lock(mutex_);
    drafts_.erase(id);
    return draft;
  }

  std::vector<Draft> take_set(const std::string& set, std::size_t count) {
    std::vector<Draft> taken;
    const std::lock_guard lock(mutex_);
    std::erase_if(drafts_, [&](const auto& draft) {
      if (set.empty() || draft.second.set != set) return false;
      taken.push_back(draft.second);
      return true;
    });
    if (taken.size() != count)
      core::fail(MVD_STALE, "the daemon no longer has the objects that were being filled");
    return taken;
  }

  // A draft that nobody maps will never be finished, whether its client died or gave up.
  void drop_abandoned() {
    std::vector<ObjectPtr> dropped;  // outlives the lock, because unmapping is slow
    const std::lock_guard lock(mutex_);
    std::erase_if(drafts_, [&](const auto& draft) {
      if (draft.second.object->segment().in_use()) return false;
      dropped.push_back(draft.second.object);
      return true;
    });
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, Draft> drafts_;
  std::uint64_t serial_ = 0;
};

}  // namespace mvd::daemon
