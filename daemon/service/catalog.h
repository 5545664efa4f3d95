#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "service/object.h"

namespace mvd::daemon {

// Objects by name: the daemon's, or one job's. Any thread may call it.
class Catalog {
 public:
  // Returns the object of that name, whatever it is, after creating a table if there was none.
  // A table is found by others only once it is complete.
  ObjectPtr find_or_create(const std::string& name, const core::Spec& spec, Store& store);

  // Gives a complete object its name, in one step. False if that is taken and is not to be
  // replaced.
  bool install(const ObjectPtr& object, bool replace);

  // Null if there is none.
  [[nodiscard]] ObjectPtr find(const std::string& name) const;
  bool remove(const std::string& name, const Object* only = nullptr);
  [[nodiscard]] std::vector<ObjectPtr> objects() const;

 private:
  ObjectPtr find_settled(const std::string& name, std::unique_lock<std::mutex>& lock);

  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::map<std::string, ObjectPtr> objects_;  // null while some thread creates it
};

}  // namespace mvd::daemon
