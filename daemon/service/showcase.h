#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "service/catalog.h"
#include "service/presence.h"

namespace mvd::daemon {

// What a follower shows of its source: the daemon's catalog, which moves from instant to instant as
// a whole, and the instants that are being held. Any thread may call it.
class Showcase {
 public:
  using Clock = std::chrono::steady_clock;

  Showcase(Catalog& catalog, Presence& presence, Journal& journal, Allocator& allocator)
      : catalog_(catalog), presence_(presence), journal_(journal), allocator_(allocator) {}

  // Finishes a step to the next instant in which the daemon before has died.
  void adopt();
  [[nodiscard]] bool was_follower() const;

  // From now on, nothing else changes the catalog. `stop` returns once show() is called no more.
  void begin_following(std::string source, std::function<void()> stop);
  // The objects become the daemon's own. False if they are already.
  bool end_following(core::Json change);
  [[nodiscard]] bool is_following() const { return is_following_; }
  [[nodiscard]] bool has_objects() const { return !catalog_.objects().empty(); }
  // Throws if it follows.
  void check_writable(const std::string& name) const;

  // The source had these, in the order of their names, at that time or later. The `spared` copies
  // will be used again.
  void show(std::span<const ObjectPtr> objects, const std::set<ObjectPtr>& spared,
            Clock::time_point time);
  // Why it does not get on; empty if it does.
  void note_failure(std::string failure);
  // For a report.
  [[nodiscard]] core::Json facts() const;

  // The reply to control::Hold.
  core::Message hold(const std::string& id);
  // If not, an id is meant for other daemons of the address.
  [[nodiscard]] bool takes_holds() const { return has_followed_; }
  // Null if that instant had no such object. Throws if it is not held.
  [[nodiscard]] ObjectPtr find_held(const std::string& id, const std::string& name) const;
  void drop_unused_holds();

 private:
  struct Held {
    SegmentPtr lease;
    std::map<std::string, ObjectPtr> objects = {};
    std::vector<core::Mapping> pins = {};
  };

  void commit_instant(std::uint64_t instant, std::span<const ObjectPtr> shown,
                      std::span<const ObjectPtr> objects, const std::set<ObjectPtr>& spared);

  Catalog& catalog_;
  Presence& presence_;
  Journal& journal_;
  Allocator& allocator_;
  std::atomic<bool> is_following_ = false;
  std::atomic<bool> has_followed_ = false;

  std::mutex ending_;  // guards stop_
  std::function<void()> stop_;

  mutable std::mutex mutex_;  // guards the rest, and is held for a step to the next instant
  std::string source_;
  std::string failure_;
  std::map<std::string, Held> holds_;
};

}  // namespace mvd::daemon
