// The short way for calls of a single row. It is written for few instructions: the processor looks
// only so far ahead, and the more calls fit in that, the more of their cache misses overlap.
#pragma once

#include "store/lists.h"
#include "table.h"

namespace mvd::client {

class SingleRows : core::RowPath {
 public:
  explicit SingleRows(const TableHandle& handle);

  // If not, the way of a batch must do the call, or say what is wrong with it.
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

 private:
  [[nodiscard]] const core::Shard& shard() const { return *static_cast<const core::Shard*>(store); }
  [[nodiscard]] core::Caller caller_as(core::ClientId process) const;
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
  std::array<Loop, 3> loops_ = {};
};

}  // namespace mvd::client
