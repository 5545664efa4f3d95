#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "follow/mirror.h"

namespace mvd::daemon {

// Keeps the daemon's objects as another daemon has them, on a thread of its own.
class Follower {
 public:
  // If the daemon has nothing to serve, this returns once it has, or has failed. `on_promotion` is
  // called before it takes writes.
  Follower(Service& service, FollowPolicy policy, std::function<void()> on_promotion);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() { stop(); }

  // What is shown stays.
  void stop();

 private:
  using Seconds = Mirror::Seconds;

  void run();
  void note_outcome(const std::string& failure);
  // Returns how long to rest.
  Seconds take_turn(Mirror& mirror, std::optional<core::Cluster>& source);

  Service& service_;
  const FollowPolicy policy_;
  std::promise<void> has_tried_;
  std::once_flag first_outcome_;
  int tries_in_vain_ = 0;
  Seconds paid_until_ = Seconds::min();  // the time that its pauses have used up
  std::atomic<bool> is_stopping_ = false;
  std::mutex stopping_;
  std::jthread thread_;
};

}  // namespace mvd::daemon
