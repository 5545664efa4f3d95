#include "async_call.h"

#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/wait.h"

namespace mvd::client {

AsyncCall::AsyncCall(std::shared_ptr<const Table> table, core::Call call,
                     const std::optional<mvd_step_options>& step)
    : table_(std::move(table)), queue_(table_->session()->async_calls().get([&] {
        return std::make_unique<CallQueue>(table_->session()->limit());
      })) {
  std::optional<core::Method> method;
  if (step) {
    method = table_->check_step(call, *step);
  } else {
    table_->check(call);
  }
  const core::Ids given = core::ids_of(call.rows);
  std::vector<std::uint64_t> ids(given.count);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = given[i];

  outcome_ = queue_.push(
      [&table = *table_, call, method, ids = std::move(ids)](core::Exchange& exchange) mutable {
        if (!ids.empty()) call.rows = {MVD_ROWS_U64, ids.size(), 0, ids.data()};
        if (const core::ShardedTable* const sharded = table.sharded())
          return sharded->post(exchange,
                               method ? sharded->plan_step(call, *method) : sharded->plan(call));
        table.check_current();  // it may have gone stale in the queue
        method ? table.step(call, *method) : table.run(call);
      });
}

AsyncCall::~AsyncCall() {
  if (made_in_this_process()) outcome_.wait();
}

bool AsyncCall::made_in_this_process() const {
  return table_->session()->async_calls().find() == &queue_;
}

bool AsyncCall::wait(double seconds) const {
  if (!made_in_this_process()) {
    core::fail(MVD_INVALID, "the request belongs to the process that this one was forked from");
  }
  // Cancelling ends the call's own waits. This one goes on, since the call still has the buffer.
  const auto finishes = [&](std::chrono::nanoseconds longest) {
    return outcome_.wait_for(longest) == std::future_status::ready;
  };
  if (!std::isinf(seconds)) {
    for (const core::Wait wait({seconds}); !wait.sleep_with(finishes);) {
      if (wait.expired()) return false;
    }
  }
  outcome_.get();
  return true;
}

}  // namespace mvd::client
