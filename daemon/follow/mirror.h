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
  // were replaced meanwhile, or too much has changed, so that it must be called again.
  bool advance(const core::Cluster& source);

  // What it has cost the source, since this was last asked.
  using Seconds = std::chrono::duration<double>;
  struct Burden {
    Seconds paused{};     // its writers
    Seconds surveying{};  // which goes through all of a hogwild table
  };
  Burden take_burden() { return std::exchange(burden_, {}); }

 private:
  static constexpr std::uint64_t kLeastRoom = 128 << 20;

  using Aim = control::Changes::Aim;
  using Clock = Showcase::Clock;

  struct Entry {
    [[nodiscard]] const std::string& kind() const { return shards.front().kind; }
    [[nodiscard]] std::uint64_t pending() const;

    std::string owner;
    std::vector<core::ObjectState> shards;  // whose cursors say what it has from each daemon
    std::unique_ptr<Replica> table = {};
    ObjectPtr image = {};
  };
  using Named = std::pair<const std::string, Entry>;

  // Of the objects that are to be followed, by their names.
  using Owners = std::map<std::string, std::string>;
  Owners list(const core::Cluster& source);
  void renew_entries(const Owners& owners, std::size_t daemons);
  [[nodiscard]] std::vector<Named*> all_entries();
  [[nodiscard]] control::Changes request_for(std::size_t daemon, Aim aim,
                                             std::span<Named* const> entries) const;
  [[nodiscard]] std::uint64_t bytes_to_go_through() const;
  // Whether the entry can take these, which it has asked for. If it is another object now, it
  // starts over.
  bool meet(Named& named, std::span<const core::ObjectState> states);
  // Of all entries, from all daemons. False if some must be asked for again.
  bool take(std::span<core::Changes> all, const core::Cluster& source);
  bool take_instant(const core::Cluster& source);
  void copy_image(const core::Cluster& source, Named& named);
  // Returns about how many bytes have changed.
  std::uint64_t survey(const core::Cluster& source);
  void stream(const core::Cluster& source);
  void show(Clock::time_point time);

  Service& service_;
  const FollowPolicy& policy_;
  std::map<std::string, Entry> entries_;
  core::Json trusted_instance_;      // of the source, once it has had something to follow
  bool is_at_instant_ = false;       // with nothing taken since the last was shown
  std::uint64_t room_ = kLeastRoom;  // that the source may fill for an instant
  std::uint64_t last_bytes_ = 0;     // that it has filled, if that was enough
  std::uint32_t lease_ = control::Changes::kUsualLease;
  int cuts_in_vain_ = 0;
  Burden burden_;
  core::Buffer<std::byte> received_;
};

}  // namespace mvd::daemon
