#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "service/delta.h"
#include "service/freezer.h"
#include "service/remote_calls.h"

namespace mvd::daemon {

// Answers one control::Changes. For an instant it copies while the writers run, again and again
// until little is left, and copies that during a pause.
class Cut {
 public:
  // Returns the objects that have the request's names at one moment; null where none has.
  using Find = std::function<std::vector<ObjectPtr>()>;
  // What stays from one of a follower's requests to its next.
  struct Kept {
    std::vector<ObjectPtr> images;  // of its instant
    std::unique_ptr<ChangeMemory> memory;
  };
  Cut(const core::control::Changes& request, Find find, const core::Caller& caller, Kept& kept,
      Freezer& freezer, RemoteCalls& remote_calls);

  core::Message answer();

 private:
  using Clock = core::Pause::Clock;
  enum class Passed : std::uint8_t { kAll, kUntilFull, kUntilLate };

  struct Part {
    std::uint32_t number;
    const core::Shard& table;
    core::Tracker& tracker;
    core::ObjectState& state;
  };

  void take_turns();
  void survey();
  Passed pass(const Part& part, Clock::time_point until);
  Passed pass_locked(Clock::time_point until = Clock::time_point::max());
  [[nodiscard]] bool catch_up();
  [[nodiscard]] bool approach();
  [[nodiscard]] bool take_instant_of_cut();
  [[nodiscard]] bool take_instant();
  [[nodiscard]] bool pursue_aim();
  [[nodiscard]] bool drain_own(core::Pause& pause, Clock::time_point until);
  void count_pause(Clock::time_point start);
  void await(const core::Pause::Straggler& straggler);
  void check_names();
  void describe_tables();

  const core::control::Changes& request_;
  const Find find_;
  core::Caller caller_;
  Kept& kept_;
  Freezer& freezer_;
  RemoteCalls& remote_calls_;
  std::optional<Freezer::Frozen> approached_;
  const std::vector<ObjectPtr> objects_ = approached_ ? approached_->objects : find_();
  core::ChangesReply reply_;
  std::vector<std::unique_lock<std::mutex>> turns_;
  std::vector<Part> parts_;
  std::vector<const core::Store*> locked_;
  std::vector<std::uint64_t> blocks_;
  Delta delta_;
};

}  // namespace mvd::daemon
