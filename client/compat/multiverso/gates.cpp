#include "gates.h"

#include <algorithm>
#include <chrono>
#include <climits>

#include "errors.h"
#include "meeting.h"

namespace multiverso::detail {

Gates::Gates(const mvd::Group& group)
    : ranks_(group.size()), gets_(group.clock(kGets)), adds_(group.clock(kAdds)) {}

bool Gates::is_open(Call call) const {
  try {
    gate_of(call).wait(0, mvd::Timeout(0));
    return true;
  } catch (const mvd::Error& error) {
    if (error.status() != MVD_TIMEOUT) throw;
    return false;
  }
}

// An exception leaves the line stuck, but it also ends the process.
void Gates::pass_first(std::unique_lock<std::mutex>& lock, const Action& action) {
  const Call call = line_.front().call;
  lock.unlock();
  gate_of(call).wait();
  action();
  count_of(call).tick();
  lock.lock();
  line_.pop_front();
  ++done_;
  changed_.notify_all();
}

void Gates::run(Call call, const Action& action) {
  std::unique_lock lock(mutex_);
  const std::uint64_t before = done_ + line_.size();
  line_.push_back({call, nullptr});
  changed_.wait(lock, [&] { return done_ == before; });
  pass_first(lock, action);
}

bool Gates::try_run(Call call, const Action& action) {
  std::unique_lock lock(mutex_);
  if (!line_.empty() || !is_open(call)) return false;
  line_.push_back({call, nullptr});
  pass_first(lock, action);
  return true;
}

int Gates::hold(Call call, Action action) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable())
    thread_ =
        std::thread([this] { or_exit("an asynchronous call", [this] { pass_held_calls(); }); });
  line_.push_back({call, std::move(action)});
  changed_.notify_all();
  return static_cast<int>((done_ + line_.size()) % INT_MAX) + 1;
}

void Gates::pass_held_calls() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return closed_ || (!line_.empty() && line_.front().action); });
    if (closed_) return;
    pass_first(lock, line_.front().action);
  }
}

void Gates::wait(int number) {
  if (number <= 0) return;  // the call was never held
  std::unique_lock lock(mutex_);
  const std::uint64_t made = done_ + line_.size();
  const std::uint64_t since =
      (made % INT_MAX + INT_MAX - static_cast<std::uint64_t>(number - 1)) % INT_MAX;
  changed_.wait(lock, [&] { return done_ + since >= made; });
}

void Gates::flush() {
  std::unique_lock lock(mutex_);
  const std::uint64_t made = done_ + line_.size();
  changed_.wait(lock, [&] { return done_ >= made || !is_open(line_.front().call); });
}

// Whether some worker is ahead of us in one count and behind in the other, so that each waits for
// the other.
bool Gates::is_deadlocked() const {
  const std::uint64_t gets = gets_.ticks();
  const std::uint64_t adds = adds_.ticks();
  for (int rank = 0; rank < ranks_; ++rank) {
    // "Ahead" is read first, since it stays true while the other worker goes on.
    if (adds_.ticks(rank) > adds && gets_.ticks(rank) < gets) return true;
    if (gets_.ticks(rank) > gets && adds_.ticks(rank) < adds) return true;
  }
  return false;
}

// The others go on waiting for our held calls, which then have the results that they would have
// had.
void Gates::close() {
  std::unique_lock lock(mutex_);
  for (;; changed_.wait_for(lock, std::chrono::milliseconds(5))) {
    for (const Call call : {Call::kGet, Call::kAdd}) {
      if (std::ranges::find(line_, call, &Waiting::call) == line_.end() || is_deadlocked())
        count_of(call).retire();
    }
    if (line_.empty()) break;
  }
  closed_ = true;
  changed_.notify_all();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

}  // namespace multiverso::detail
