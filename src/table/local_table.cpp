#include "table/local_table.h"

namespace mvd::core {

std::uint64_t LocalTable::run(const Operation& operation, bool is_admitted) const {
  const auto run_here = [&](const auto& asked) {
    Caller caller = caller_that(asked.writes());
    caller.is_admitted = is_admitted;
    return execute(asked, {*shard_, caller, host_.threads});
  };
  return std::visit(run_here, operation);
}

std::uint64_t LocalTable::run(const Operation& operation) const { return run(operation, false); }

void LocalTable::post(Exchange& /*exchange*/, const Operation& operation, Done done) const {
  const std::uint64_t number = run(operation);
  if (done) done(number);
}

void LocalTable::post_admitted(Exchange& /*exchange*/, const Operation& operation,
                               Done done) const {
  const std::uint64_t number = run(operation, true);
  if (done) done(number);
}

void LocalTable::transform(const mvd_rows& rows, mvd_type type, const RowWriter& writer) const {
  check_current();
  const Caller caller = caller_that(true);
  const WholeCall call(shard_->gate(), caller);
  transform_rows(*shard_, rows, type, writer, caller.admitted());
  check_current();
}

}  // namespace mvd::core
