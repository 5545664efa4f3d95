#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "base/running_clock.h"
#include "gateway/guest.h"
#include "gateway/ledger.h"

namespace mvd::daemon {

// The remote processes and their connections. Any thread may call it.
class Guests {
 public:
  // `identity` tells this daemon from others, across restarts.
  Guests(Service& service, std::string identity)
      : service_(service), identity_(std::move(identity)) {}

  // Answers the requests on a connection whose other end has the token, until it ends.
  void converse(core::Stream& stream) noexcept;

  // Ends the guests that have had no connection for longer than the grace.
  void sweep();
  [[nodiscard]] bool empty();
  // Ends all, and admits no more.
  void close();

 private:
  using Clock = core::RunningClock;
  struct Lane {
    std::shared_ptr<LaneLedger> ledger = std::make_shared<LaneLedger>();
    int socket = -1;
    Clock::time_point seen = Clock::now();
  };
  struct Stay {
    std::shared_ptr<Guest> guest;
    std::map<std::uint64_t, Lane> lanes = {};
    Clock::time_point seen = Clock::now();
  };

  void serve(core::Stream& stream, core::Request& request);
  // Whether a guest of the job has lost all its connections, and has yet to come back or be ended.
  [[nodiscard]] bool has_absentee(const std::string& job);
  std::uint64_t admit(const core::Json& hello);
  [[nodiscard]] std::shared_ptr<Guest> find(std::uint64_t id);
  std::shared_ptr<LaneLedger> attach(std::uint64_t id, std::uint64_t lane, int socket);
  void detach(std::uint64_t id, std::uint64_t lane, int socket);

  Service& service_;
  const std::string identity_;
  GuestTables tables_;
  std::atomic<bool> closed_ = false;

  std::mutex sweep_mutex_;  // held until the guests that a sweep has dropped have ended
  std::mutex mutex_;        // guards the rest
  std::map<std::uint64_t, Stay> stays_;
  std::uint64_t serial_ = 0;
};

}  // namespace mvd::daemon
