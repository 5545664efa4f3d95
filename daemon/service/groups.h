#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "group/roster.h"
#include "service/allocator.h"
#include "transport/channel.h"

namespace mvd::daemon {

// One job's groups: at most one that is forming, and older ones that some rank has yet to leave.
// Any thread may call it.
class Groups {
 public:
  struct Claim {
    core::ClientId client;
    int rank;
    int ranks;
    std::uint64_t remote = 0;  // the id of a remote client
    std::uint64_t group = 0;   // in which a predecessor has held the seat for that client
  };

  Groups(Journal& journal, std::string job);

  // A predecessor's, by its record. Throws MVD_MISMATCH if its segment cannot be read.
  void adopt(std::uint64_t serial, const core::Json& record, Remains& remains,
             Allocator& allocator);

  // Seats the client in the forming group, and returns a descriptor for that group's segment.
  core::Descriptor join(const Claim& claim, const core::Control& control, Allocator& allocator);

  // Ends every group, and counts the next one as the first.
  void restart();
  // Ends every group, and the job.
  void close();
  // Runs `action` unless that group has ended, and keeps it from ending meanwhile.
  void while_running(std::uint64_t group, const std::function<void()>& action);

  // Tells the other ranks about every seat that `client` had not left.
  void bury(core::ClientId client);
  void free_unclaimed_seats(const core::Control& control);

  // For each group in which some ranks wait: in what, and for whom.
  [[nodiscard]] std::vector<core::Json> waits();

 private:
  using Clock = core::RunningClock;
  struct Group {
    std::uint64_t serial;  // its segment's
    SegmentPtr segment;
    core::Roster roster;
    std::uint64_t id;
    bool formed = false;
    // A daemon may die between giving a seat and saying so. The rank then asks the next one again.
    Clock::time_point seats_held_until = {};
  };

  void form_group(int ranks, Allocator& allocator);
  static void announce_if_full(Group& group);
  [[nodiscard]] core::Descriptor lend_again(const Claim& claim) const;
  [[nodiscard]] core::Descriptor take_up(const Claim& claim);
  [[nodiscard]] bool is_awaited(core::ClientId client) const;
  void bury_locked(core::ClientId client);
  void refuse_if_held(const Claim& claim, const core::Control& control);
  static void free_if_unclaimed(const Group& group, std::size_t rank, const core::Control& control);
  void end_all();
  void drop_deserted();
  [[nodiscard]] core::Json count_record() const;

  Journal& journal_;
  const std::string job_;
  std::mutex mutex_;  // guards the rest
  std::list<Group> groups_;
  // What a predecessor's remote ranks were as its clients, and until when they may come back.
  std::map<core::ClientId, Clock::time_point> awaited_;
  std::uint64_t count_ = 0;
  std::uint64_t count_at_start_ = 0;
};

}  // namespace mvd::daemon
