#include "c_api/short_way.h"

#include "c_api/boundary.h"
#include "ops/state.h"

namespace mvd::client {

ShortWay::ShortWay(const TableHandle& handle)
    : RowPath{.store = nullptr,
              .control = nullptr,
              .wait_and_move = move_waiting,
              .report_stale = check_table},
      daemon_(handle.cluster().plain()),
      limit_(handle.table().limit()),
      is_writable_(handle.is_writable()),
      cols_(handle.table().spec().cols),
      type_(handle.table().spec().type),
      element_bytes_(core::element_bytes(type_)) {
  const core::Shard* const mapped = handle.table().mapped().get();
  if (mapped == nullptr || mapped->single_row_loops()[0] == nullptr) return;
  store = mapped;
  control = &daemon_->control();
  loops_ = mapped->single_row_loops();
  const std::uint64_t rows = mapped->spec().rows;
  // In a larger table, a negative id of 32 bits could pass for a row.
  if (rows <= INT32_MAX) most_rows_ = (core::kParallelBytes - 1) / mapped->layout().row_bytes;
  // The short way moves weights alone, with no look at them.
  const bool sets = is_writable_ && !core::has_backups(*mapped) && !mapped->spec().is_narrow();
  const bool adds = is_writable_ && !mapped->layout().codec.has_scales();
  rows_ = {rows, sets ? rows : 0, adds ? rows : 0};
}

mvd_status ShortWay::count_and_move(std::uint64_t id, std::byte* values,
                                    core::Verb verb) const noexcept {
  const core::Caller caller = caller_as(daemon_->client_if_enrolled());
  shard().count(verb, 1, caller);
  if (caller.process == core::kNobody) return move_waiting(*this, id, values, verb);
  return loops_[static_cast<int>(verb)](*this, id, values, caller.process);
}

mvd_status ShortWay::move_waiting(const RowPath& path, std::uint64_t id, std::byte* values,
                                  core::Verb verb) noexcept {
  const auto& rows = static_cast<const ShortWay&>(path);
  return guarded([&] {
    const bool writes = verb != core::Verb::kGet;
    rows.shard().run_row(
        verb, id, values,
        rows.caller_as(writes ? rows.daemon_->client() : rows.daemon_->client_if_enrolled()));
    if (writes) path.store->check_current(*path.control);
  });
}

mvd_status ShortWay::check_table(const RowPath& path) noexcept {
  return guarded([&] { path.store->check_current(*path.control); });
}

}  // namespace mvd::client
