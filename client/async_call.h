#pragma once

#include <future>
#include <memory>
#include <optional>

#include "call_keys.h"
#include "table.h"

namespace mvd::client {

// An asynchronous call. Destroying it waits for the call to finish.
class AsyncCall {
 public:
  // With `step`, the call's values are gradients.
  AsyncCall(std::shared_ptr<const TableHandle> table, core::Call call,
            const std::optional<mvd_step_options>& step = std::nullopt);
  AsyncCall(const AsyncCall&) = delete;
  AsyncCall& operator=(const AsyncCall&) = delete;
  ~AsyncCall();

  // False if the call is still running at the deadline; throws what the call threw.
  [[nodiscard]] bool wait(double seconds) const;

 private:
  [[nodiscard]] bool made_in_this_process() const;

  // Held here and not by the task, so that the queue's thread never ends its own session.
  const std::shared_ptr<const TableHandle> table_;
  CallKeys keys_;
  CallQueue& queue_;
  std::shared_future<void> outcome_;
};

}  // namespace mvd::client
