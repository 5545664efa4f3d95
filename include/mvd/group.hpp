#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <cstdint>
#include <exception>
#include <memory>

namespace mvd {

/// One rank's place among the ranks of a job. The rank leaves when the last copy is destroyed; if
/// an exception destroys it, the other ranks' barriers fail instead of opening without it.
class Group {
 public:
  /// Takes ownership of a C handle.
  explicit Group(mvd_group* handle)
      : handle_(handle, [in_flight = std::uncaught_exceptions()](mvd_group* group) {
          (std::uncaught_exceptions() > in_flight ? mvd_group_abandon : mvd_group_close)(group);
        }) {}

  [[nodiscard]] int rank() const { return mvd_group_rank(handle()); }
  [[nodiscard]] int size() const { return mvd_group_size(handle()); }
  /// The same for all ranks, and for no other group of the job.
  [[nodiscard]] std::uint64_t id() const { return mvd_group_id(handle()); }

  /// Waits for every rank that has not left, and throws if one has died.
  void barrier(Timeout timeout = kForever) const {
    detail::check(mvd_barrier(handle(), timeout.count()));
  }

  [[nodiscard]] mvd_group* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<mvd_group> handle_;
};

}  // namespace mvd
