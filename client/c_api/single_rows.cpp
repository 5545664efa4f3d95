#include "c_api/single_rows.h"

#include "c_api/boundary.h"

namespace mvd::client {

SingleRows::SingleRows(const Table& table)
    : RowPath{.stripes = {},
              .control = table.control_,
              .row_bytes = table.schema().layout().row_bytes,
              .block_shift = table.schema().layout().block_shift,
              .wait_and_move = move_waiting,
              .report_stale = check_table},
      table_(table),
      daemon_(table.daemon_),
      cols_(table.schema().spec().cols),
      type_(table.schema().spec().type),
      element_bytes_(core::element_bytes(type_)) {
  const core::Shard* const shard = table.body_.whole.get();
  if (shard == nullptr || !shard->has_plain_rows()) return;
  stripes = shard->stripes();
  loops_ = shard->row_loops();
  readable_ = shard->spec().rows;
  writable_ = table.writable_ ? readable_ : 0;
}

mvd_status SingleRows::count_and_move(std::uint64_t id, std::byte* values,
                                      core::Verb verb) const noexcept {
  const core::Caller caller = table_.reader();
  table_.body_.whole->count(verb, 1, caller);
  if (caller.process == core::kNobody) return move_waiting(*this, id, values, verb);
  return loops_[static_cast<int>(verb)](*this, id, values, caller.process);
}

mvd_status SingleRows::move_waiting(const RowPath& path, std::uint64_t id, std::byte* values,
                                    core::Verb verb) noexcept {
  const Table& table = static_cast<const SingleRows&>(path).table_;
  const auto move = [&](const core::Caller& caller) {
    table.body_.whole->run_row(verb, id, values, caller);
  };
  return guarded([&] { verb == core::Verb::kGet ? move(table.reader()) : table.write(move); });
}

mvd_status SingleRows::check_table(const RowPath& path) noexcept {
  return guarded([&] { static_cast<const SingleRows&>(path).table_.check_current(); });
}

}  // namespace mvd::client
