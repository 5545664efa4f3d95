// Multiverso's sync mode.
#pragma once

#include <mvd/group.hpp>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace multiverso::detail {

enum class Call : std::uint8_t { kGet, kAdd };

// A worker's Add waits until every worker has made as many Gets as it has, and its Get until every
// worker has made as many Adds. Its calls pass in order. Any thread may call it.
class Gates {
 public:
  using Action = std::function<void()>;

  explicit Gates(const mvd::Group& group);
  Gates(const Gates&) = delete;
  Gates& operator=(const Gates&) = delete;

  void run(Call call, const Action& action);

  // Runs the action only if it need not wait.
  bool try_run(Call call, const Action& action);

  // Leaves the action to a thread of ours, and returns a number for wait().
  int hold(Call call, Action action);
  void wait(int number);

  // Returns once every call that has been made is done, or is waiting for another worker.
  void flush();

  // Lets the others go on without this worker, and returns when its own calls are done.
  void close();

 private:
  struct Waiting {
    Call call;
    Action action;  // empty if the caller's own thread will run it
  };

  [[nodiscard]] const mvd::Clock& gate_of(Call call) const {
    return call == Call::kGet ? adds_ : gets_;
  }
  [[nodiscard]] const mvd::Clock& count_of(Call call) const {
    return call == Call::kGet ? gets_ : adds_;
  }
  [[nodiscard]] bool is_open(Call call) const;
  [[nodiscard]] bool is_deadlocked() const;
  void pass_first(std::unique_lock<std::mutex>& lock, const Action& action);
  void pass_held_calls();

  const int ranks_;
  const mvd::Clock gets_;
  const mvd::Clock adds_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Waiting> line_;  // the first stays in it until it is done
  std::uint64_t done_ = 0;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace multiverso::detail
