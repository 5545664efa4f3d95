// The short way for small calls on a mapped table. It is written for few instructions: the
// processor looks only so far ahead, and the more calls fit in that, the more of their cache misses
// overlap.
#pragma once

#include "store/lists.h"
#include "table.h"

namespace mvd::client {

class ShortWay : core::RowPath {
 public:
  explicit ShortWay(const TableHandle& handle);

  // If not, the usual way must do the call, or say what is wrong with it.
  [[gnu::always_inline]] bool takes(core::Verb verb, std::uint64_t id, mvd_type type,
                                    const std::byte* values, std::size_t count) const {
    return id < rows_[static_cast<int>(verb)] && count == cols_ && type == type_ &&
           !core::is_null_or_misaligned(values, element_bytes_) && is_current();
  }

  [[gnu::always_inline]] mvd_status move(core::Verb verb, std::uint64_t id,
                                         std::byte* values) const {
    // Only an enrolled process has a line to count in.
    const core::ClientId process = daemon_->client_if_enrolled();
    if (!store->counters().try_count(core::Shard::event_of(verb), {1, 0}, process)) [[unlikely]]
      return count_and_move(id, values, verb);
    return loops_[static_cast<int>(verb)](*this, id, values, process);
  }

  // The same pair for a list of ids.
  [[gnu::always_inline]] bool takes(const core::Call& call) const {
    const mvd_rows& rows = call.rows;
    if (!core::has_ids(rows) || rows.form > MVD_ROWS_U64 || rows.count - 1 >= most_rows_)
      return false;
    const core::Ids ids = core::ids_of(rows);
    return !core::is_null_or_misaligned(ids.data, ids.stride()) &&
           call.count == rows.count * cols_ && call.type == type_ &&
           !core::is_null_or_misaligned(call.values, element_bytes_) &&
           largest_(ids.data, ids.count, ids.wide) < rows_[static_cast<int>(call.verb)] &&
           is_current();
  }

  [[gnu::always_inline]] void move(const core::Call& call) const {
    const bool writes = call.verb != core::Verb::kGet;
    const core::Caller caller =
        caller_as(writes ? daemon_->client() : daemon_->client_if_enrolled());
    shard().count(call.verb, call.rows.count, caller);
    shard().run_rows(call.verb, {core::ids_of(call.rows), nullptr, call.values}, caller);
    if (writes) store->check_current(*control);
  }

 private:
  [[nodiscard]] const core::Shard& shard() const { return *static_cast<const core::Shard*>(store); }
  [[nodiscard]] core::Caller caller_as(core::ClientId process) const {
    return {is_writable_ ? process : core::kNobody, control, limit_, process};
  }
  mvd_status count_and_move(std::uint64_t id, std::byte* values, core::Verb verb) const noexcept;
  static mvd_status move_waiting(const RowPath& path, std::uint64_t id, std::byte* values,
                                 core::Verb verb) noexcept;
  static mvd_status check_table(const RowPath& path) noexcept;

  core::LocalLink* const daemon_;
  const core::WaitLimit limit_;
  const bool is_writable_;
  const std::uint64_t cols_;
  const mvd_type type_;
  const std::size_t element_bytes_;
  std::array<std::uint64_t, 3> rows_ = {};  // that each verb takes this way
  std::uint64_t most_rows_ = 0;             // in a call; a larger one may be worth threads
  const core::Largest largest_ = core::largest_loop();
  std::array<Loop, 3> loops_ = {};
};

}  // namespace mvd::client
