#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "service/object.h"
#include "store/pause.h"

namespace mvd::daemon {

// The pauses that go on after their instants, until the other daemons of a cut have taken theirs.
// Any thread may call it.
class Freezer {
 public:
  // The pause has awaited the calls on `objects`, and lasts for `lease` at most.
  void keep(const std::string& cut, std::unique_ptr<core::Pause> pause,
            std::vector<ObjectPtr> objects, std::chrono::milliseconds lease);
  // Whether the tables have `held` still, and for how many seconds more they were `paused`.
  core::Json thaw(const std::string& cut);
  // Those whose clients have died. Their writers have long gone on by themselves.
  void drop_expired();

 private:
  using Clock = core::Pause::Clock;
  struct Frozen {
    std::vector<ObjectPtr> objects;
    std::unique_ptr<core::Pause> pause;
    Clock::time_point since;
    std::chrono::milliseconds lease;
  };

  std::mutex mutex_;
  std::multimap<std::string, Frozen> cuts_;
};

}  // namespace mvd::daemon
