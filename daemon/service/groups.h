#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "group/roster.h"
#include "service/store.h"
#include "wire/channel.h"

namespace mvd::daemon {

// One job's groups: at most one that is forming, and older ones that some rank has yet to leave.
// Any thread may call it.
class Groups {
 public:
  struct Claim {
    std::string job;
    core::ClientId client;
    int rank;
    int ranks;
  };

  // Seats the client in the forming group, and returns a descriptor for that group's segment.
  core::Descriptor join(const Claim& claim, const core::Control& control, Store& store);

  // Ends every group, and counts the next one as the first.
  void restart();
  // Runs `action` unless that group has ended, and keeps it from ending meanwhile.
  void while_running(std::uint64_t group, const std::function<void()>& action);

  // Tells the other ranks about every seat that `client` had not left.
  void bury(core::ClientId client);
  void free_unclaimed_seats(const core::Control& control);

  // For each group in which some ranks wait: in what, and for whom.
  [[nodiscard]] std::vector<core::Json> waits();

 private:
  struct Group {
    std::shared_ptr<const core::Segment> segment;
    core::Roster roster;
    std::uint64_t id;
    bool formed = false;
  };

  void bury_locked(core::ClientId client);
  void refuse_if_held(const Claim& claim, const core::Control& control);
  static void free_if_unclaimed(const Group& group, std::size_t rank, const core::Control& control);
  void drop_deserted();

  std::mutex mutex_;
  std::list<Group> groups_;
  std::uint64_t serial_ = 0;
  std::uint64_t serial_at_start_ = 0;
};

}  // namespace mvd::daemon
