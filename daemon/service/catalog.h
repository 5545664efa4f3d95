#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "service/object.h"

namespace mvd::daemon {

// What all catalogs share. One lock, so that names change in the order in which the journal has it.
struct Registry {
  Journal& journal;
  std::mutex mutex = {};
  std::condition_variable settled = {};
};

// Objects by name: the daemon's, or one job's. Any thread may call it.
//
// A name changes in the journal first. Where a call takes a `change`, that is committed with it.
class Catalog {
 public:
  Catalog(Registry& registry, std::string job) : registry_(registry), job_(std::move(job)) {}

  // Returns the object of that name, whatever it is, after creating a table if there was none.
  // A table is found by others only once it is complete.
  ObjectPtr find_or_create(const std::string& name, const core::Spec& spec, Allocator& allocator);

  // Changes names, all in one step. If one is taken for an object, or free for a removal, and the
  // entry is not forced, it returns that instead. What `is_decided` elsewhere is not refused.
  struct Entry {
    Catalog* catalog;
    std::string name;
    ObjectPtr object;  // complete; null to remove what has the name, or to unseal it
    bool is_forced = true;
    std::uint64_t unseals_as = 0;  // the id for the shard that has the name
  };
  static const Entry* install(Registry& registry, std::span<const Entry> entries, core::Json change,
                              bool is_decided = false);

  // Gives the object of that name the successor that `make` returns, if any. Meanwhile, calls about
  // the name wait, so `make` may mark the table removed. False if there is no such object.
  bool renew(const std::string& name, const std::function<ObjectPtr(const Object&)>& make);

  // Makes `next` all that it has, in one step, which ends with switch_over(). What loses its name
  // is marked removed, unless it is among `spared`.
  void turn_over(std::span<const ObjectPtr> next, const std::set<ObjectPtr>& spared,
                 core::Json change, const std::function<void()>& switch_over);

  // For an object that the journal has already.
  void adopt(const ObjectPtr& object);
  // For one whose record has changed.
  void record_again(const Object& object);

  // Null if there is none.
  [[nodiscard]] ObjectPtr find(const std::string& name) const;
  [[nodiscard]] std::vector<ObjectPtr> objects() const;
  // What has each name at one moment. A null catalog has nothing.
  using Name = std::pair<const Catalog*, std::string>;
  static std::vector<ObjectPtr> find_all(Registry& registry, std::span<const Name> names);

  // Returns them, so that the caller chooses when to unmap them, which is slow.
  std::vector<ObjectPtr> remove_if(const std::function<bool(const Object&)>& is_to_go);
  // Removes all, and takes no more.
  std::vector<ObjectPtr> close();

 private:
  [[nodiscard]] bool is_unsettled(const std::string& name) const;
  [[nodiscard]] bool has(const Object& object) const;
  // False if it has lost its name already.
  bool remove(const Object& object);
  void check_open() const;
  [[nodiscard]] core::Json record_of(const Object& object) const;

  Registry& registry_;
  const std::string job_;  // empty for the daemon's
  // Guarded by the registry's lock.
  std::map<std::string, ObjectPtr> objects_;  // null while some thread creates it
  std::set<std::string> renewed_;             // just now
  bool is_closed_ = false;
};

}  // namespace mvd::daemon
