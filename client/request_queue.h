#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

namespace mvd::client {

// Runs one session's asynchronous calls in order, on one thread. Any thread may call it.
class RequestQueue {
 public:
  using Task = std::packaged_task<void()>;

  RequestQueue();
  ~RequestQueue();

  void push(Task task);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace mvd::client
