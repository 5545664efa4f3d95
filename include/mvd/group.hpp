#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <memory>

namespace mvd {

/// One rank's place among the ranks of a job. The rank leaves when the last copy is destroyed.
class Group {
 public:
  /// Takes ownership of a C handle.
  explicit Group(mvd_group* handle) : handle_(handle, mvd_group_close) {}

  [[nodiscard]] int rank() const { return mvd_group_rank(handle()); }
  [[nodiscard]] int size() const { return mvd_group_size(handle()); }

  /// Waits for every rank that has not left, and throws if one has died.
  void barrier(Timeout timeout = kForever) const {
    detail::check(mvd_barrier(handle(), timeout.count()));
  }

  [[nodiscard]] mvd_group* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<mvd_group> handle_;
};

}  // namespace mvd
