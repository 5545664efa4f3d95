#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "service/delta.h"
#include "service/object.h"
#include "store/pause.h"

namespace mvd::daemon {

// The pauses that last from one request of a cut to the next. Any thread may call it.
class Freezer {
 public:
  using Clock = core::Pause::Clock;
  // What an approach has copied.
  struct Copied {
    Delta delta;
    core::ChangesReply reply;
  };
  struct Frozen {
    std::vector<ObjectPtr> objects;
    std::unique_ptr<core::Pause> pause;
    Clock::time_point since;  // up to which it has been counted
    std::chrono::milliseconds lease;
    std::optional<Copied> copied = {};  // until the instant
  };

  void keep(const std::string& cut, Frozen frozen);
  [[nodiscard]] std::optional<Frozen> take(const std::string& cut);
  // Whether any cut is between its approach and its instant.
  [[nodiscard]] bool is_draining() const;
  // Whether no call is under way on the tables.
  [[nodiscard]] bool is_still(const std::string& cut, const core::Caller& caller);
  // Whether the tables have `held` still, and for how many seconds more they were `paused`.
  core::Json thaw(const std::string& cut);
  // Those whose clients have died. Their writers have long gone on by themselves.
  void drop_expired();

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Frozen> cuts_;
};

}  // namespace mvd::daemon
