#include "call_queue.h"

#include <sys/eventfd.h>

#include "base/threads.h"

namespace mvd::client {

CallQueue::CallQueue(const core::WaitLimit& limit)
    : limit_(limit),
      news_(core::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")),
      thread_(core::start_quiet_thread([this] { work(); })) {}

CallQueue::~CallQueue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

std::future<void> CallQueue::push(Task task) {
  std::unique_lock lock(mutex_);
  std::future<void> outcome = waiting_.emplace_back(Entry{std::move(task)}).outcome.get_future();
  if (std::exchange(awaits_reply_, false)) eventfd_write(news_.get(), 1);
  lock.unlock();
  changed_.notify_one();
  return outcome;
}

bool CallQueue::take(std::deque<Entry>& started, bool is_idle) {
  std::unique_lock lock(mutex_);
  if (is_idle) changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
  awaits_reply_ = waiting_.empty() && !is_idle;
  if (waiting_.empty()) return false;
  started.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

// Until every task that has started has its outcome.
void CallQueue::run(core::Exchange& exchange, std::deque<Entry>& started) {
  for (bool is_new = true;; is_new = started.size() < core::kMostInFlight && take(started, false)) {
    if (is_new) {
      exchange.report_to(&started.back().fault);
      try {
        started.back().task(exchange);
      } catch (...) {
        exchange.note_failure();
      }
      exchange.end_call();
    } else {
      exchange.await_reply(&started.front().fault, news_.get());
      eventfd_t ignored = 0;
      eventfd_read(news_.get(), &ignored);
    }
    while (!exchange.awaits(&started.front().fault)) {
      Entry& entry = started.front();
      entry.fault ? entry.outcome.set_exception(entry.fault) : entry.outcome.set_value();
      started.pop_front();
      if (started.empty()) return;
    }
  }
}

void CallQueue::work() {
  for (std::deque<Entry> started; take(started, true);) {
    core::Exchange exchange(limit_);
    run(exchange, started);
  }
}

}  // namespace mvd::client
