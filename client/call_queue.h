#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "transport/exchange.h"

namespace mvd::client {

// Runs one session's asynchronous calls in order, on one thread. Calls to remote daemons do not
// wait for each other's replies. Any thread may call it.
class CallQueue {
 public:
  // It makes the call, or posts it to the exchange. It is kept until the replies have come.
  using Task = std::function<void(core::Exchange&)>;

  explicit CallQueue(const core::WaitLimit& limit);
  ~CallQueue();

  std::future<void> push(Task task);

 private:
  struct Entry {
    Task task;
    std::promise<void> outcome = {};
    std::exception_ptr fault = {};
  };

  void work();
  [[nodiscard]] bool take(std::deque<Entry>& started, bool is_idle);
  void run(core::Exchange& exchange, std::deque<Entry>& started);

  const core::WaitLimit limit_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> waiting_;
  bool closing_ = false;
  bool awaits_reply_ = false;  // so that the thread needs news_ to hear of a task
  const core::Descriptor news_;
  std::thread thread_;
};

}  // namespace mvd::client
