#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "follow/replica.h"
#include "service/service.h"

namespace mvd::daemon {

// What a follower is to keep.
struct FollowPolicy {
  core::Address source;
  std::set<std::string> names;  // empty for all
  std::string job;              // whose objects it takes too
  std::optional<mvd_type> type;
};

// A follower's copies of its source's objects, and how far each has got. For one thread at a time.
class Mirror {
 public:
  Mirror(Service& service, const FollowPolicy& policy) : service_(service), policy_(policy) {}

  // Takes the source's changes, and shows the instant that they lead to. False if objects came or
  // went meanwhile, so that it must be called again.
  bool advance(const core::Cluster& source);
  // The seconds for which it has paused the source's writers, since this was last asked.
  double take_paused() { return std::exchange(paused_, 0); }

 private:
  using Aim = control::Changes::Aim;
  using Clock = Showcase::Clock;

  struct Entry {
    std::string owner;
    core::ObjectState state = {};  // whose cursor says what it has
    std::unique_ptr<Replica> table = {};
    ObjectPtr image = {};
    std::uint64_t image_incarnation = 0;
  };
  using Named = std::pair<const std::string, Entry>;

  // False if that has changed the entries.
  bool list(const core::Cluster& source);
  [[nodiscard]] std::vector<Named*> all_entries();
  core::ChangesReply ask(const core::Cluster& source, Aim aim, std::span<Named* const> entries);
  void take(const core::Cluster& source, Named& named, const core::ObjectState& state,
            core::Changes::Blocks blocks);
  void copy_image(const core::Cluster& source, Named& named, const std::string& kind);
  // Returns about how many bytes have changed.
  std::uint64_t survey(const core::Cluster& source);
  void stream(const core::Cluster& source);
  [[nodiscard]] bool show(Clock::time_point time);

  Service& service_;
  const FollowPolicy& policy_;
  std::map<std::string, Entry> entries_;
  core::Json trusted_instance_;           // of the source, once it has had something to follow
  bool is_at_instant_ = false;            // with nothing taken since the last was shown
  std::uint64_t most_bytes_ = 128 << 20;  // that the source may hold for an instant
  std::uint32_t lease_ = control::Changes::kUsualLease;
  double paused_ = 0;
};

}  // namespace mvd::daemon
