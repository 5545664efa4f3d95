// Keeps an instant from falling between the requests of one call over TCP. docs/architecture.md
// explains it.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/running_clock.h"
#include "ops/shard.h"
#include "protocol/changes.h"
#include "service/freezer.h"
#include "transport/frames.h"

namespace mvd::daemon {

// The calls of one connection. One thread at a time runs its requests; any may call the rest.
class ConnectionCalls {
 public:
  ConnectionCalls(const Freezer& freezer, std::uint64_t connection, std::uint64_t reached)
      : freezer_(freezer), connection_(connection), reached_(reached) {}

  void begin_request();
  // Before a write. Afterwards its caller counts as admitted.
  void take_seat(const core::Frame& frame, const std::shared_ptr<const core::Shard>& table,
                 const core::Caller& caller);
  void end_request(const core::Frame& frame);

  // A client that sends nothing of what is awaited for so long is as good as killed.
  void give_up_after(core::RunningClock::duration patience);

 private:
  friend class RemoteCalls;
  using Milestones = std::vector<core::control::Milestone>;
  struct Seat {
    Seat(std::shared_ptr<const core::Shard> at, const core::Caller& caller,
         const core::Gate::Pass& pass)
        : table(std::move(at)),
          call(std::array{core::WholeCall::Entrance{table->gate(), &caller}}, &pass) {}

    const std::shared_ptr<const core::Shard> table;
    const core::WholeCall call;
  };

  // Whether that has been reached.
  bool admit(std::uint64_t sequence);
  void report(core::DrainReply& reply);
  void end_call();

  const Freezer& freezer_;
  const std::uint64_t connection_;
  std::atomic<std::uint64_t> admitted_ = 0;  // requests up to this one pass a closed gate

  std::mutex mutex_;  // guards the rest; but while a request runs, the seats are its thread's
  std::uint64_t reached_;
  bool is_running_ = false;
  core::RunningClock::time_point awaited_since_;
  std::list<Seat> seats_;  // of the call that is under way
  std::size_t noted_seats_ = 0;
  std::shared_ptr<Milestones> elsewhere_;  // of that call
  // For each table, those of the latest call that wrote to it here and on other daemons.
  std::map<std::weak_ptr<const core::Shard>, std::shared_ptr<const Milestones>, std::owner_less<>>
      needed_;
};

// Those of all connections, on any port. Any thread may call it.
class RemoteCalls {
 public:
  explicit RemoteCalls(const Freezer& freezer) : freezer_(freezer) {}

  std::shared_ptr<ConnectionCalls> enrol(std::uint64_t connection, std::uint64_t reached);
  // Lets requests pass closed gates up to there. Whether those of this daemon have been reached.
  bool admit(std::span<const core::control::Milestone> milestones);
  [[nodiscard]] core::DrainReply report();

 private:
  const Freezer& freezer_;
  std::mutex mutex_;
  std::multimap<std::uint64_t, std::weak_ptr<ConnectionCalls>> connections_;
};

}  // namespace mvd::daemon
