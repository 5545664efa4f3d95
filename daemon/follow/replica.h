#pragma once

#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "follow/patch.h"
#include "service/object.h"

namespace mvd::daemon {

// A follower's copies of one table. Changes go into a draft, which is then shown in place of the
// copy before. That one gets them later, when it becomes the draft in turn.
class Replica {
 public:
  // It is one table, however many shards the source has. With a `type`, it stores the values as
  // that if it can, and if they then take less memory.
  Replica(const std::string& name, std::span<const core::ObjectState> shards,
          std::optional<mvd_type> type, Allocator& allocator, const core::Caller& caller);

  // Makes sure of a draft that has all changes so far. That may take a while.
  void prepare();
  // They may be given again if this fails, unless it is spoilt then.
  void take(std::size_t shard, core::Changes::Blocks blocks);
  [[nodiscard]] bool is_spoilt() const { return is_spoilt_; }

  // Once it has all changes up to an instant: the copy that has them.
  [[nodiscard]] ObjectPtr finish(std::span<const core::ObjectState> shards);
  // Null if none has been.
  [[nodiscard]] ObjectPtr shown() const { return shown_.empty() ? nullptr : shown_.front().object; }
  // What finish() returned is being shown.
  void note_shown();

 private:
  using Clock = std::chrono::steady_clock;

  struct Copy {
    Copy(ObjectPtr made, const core::Caller& caller)
        : object(std::move(made)), writer(object->map_to_fill(caller)) {}
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy();

    const ObjectPtr object;
    const std::unique_ptr<const core::Shard> writer;
    std::vector<std::shared_ptr<const Patch>> missed = {};
    std::uint64_t missed_bytes = 0;
    bool is_left_behind = false;  // it has missed more than is worth keeping
    bool is_shown = false;
    Clock::time_point displaced_at = {};
  };

  [[nodiscard]] bool try_spare();
  void make_draft();
  void note_missed(Copy& copy, const std::shared_ptr<const Patch>& patch) const;

  struct Source {
    core::Schema shard;
    SourceRows rows{shard.spec()};
  };

  std::deque<Source> sources_;
  const core::Schema own_;
  Allocator& allocator_;
  const core::Caller caller_;
  // The first two have one at most. Of the spares, the one that was shown last comes first.
  std::list<Copy> shown_;
  std::list<Copy> draft_;
  std::list<Copy> spares_;
  bool has_news_ = true;  // for the copy that is shown
  bool is_spoilt_ = false;
};

}  // namespace mvd::daemon
