#include "async_call.h"

#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/wait.h"

namespace mvd::client {

AsyncCall::AsyncCall(std::shared_ptr<const TableHandle> table, core::Call call,
                     const std::optional<mvd_step_options>& step)
    : table_(std::move(table)), queue_(table_->session()->async_calls().get([&] {
        return std::make_unique<CallQueue>(table_->session()->limit());
      })) {
  const core::Table& rows = table_->table();
  rows.check_current();
  call.rows = keys_(call.rows);
  keys_.copy_text();
  std::optional<core::Method> method;
  if (step) method = table_->method_of(*step);
  method ? table_->check(core::op::Step{call, *method}) : table_->check(core::op::Move{call});
  if (call.verb != core::Verb::kGet) table_->note_signs(call.rows);
  const core::Ids given = core::ids_of(call.rows);
  std::vector<std::uint64_t> ids(given.count);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = given[i];

  outcome_ =
      queue_.push([&rows, call, method, ids = std::move(ids)](core::Exchange& exchange) mutable {
        if (!ids.empty()) call.rows = core::listed(rows.spec(), ids);
        rows.post(exchange,
                  method ? core::Operation(core::op::Step{call, *method}) : core::op::Move{call},
                  nullptr);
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
