#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

namespace mvd {

/// One of the counters by which ranks keep pace with each other. It keeps its rank in the group.
///
///     clock.await(2);   // no rank is more than two steps behind
///     train();
///     clock.tick();
class Clock {
 public:
  void tick() const { detail::check(mvd_tick(group_.get(), number_)); }

  /// Waits until no rank is more than `staleness` ticks behind this one.
  void await(std::int64_t staleness = 0, Timeout timeout = kForever) const {
    detail::check(mvd_await(group_.get(), number_, staleness, timeout.count()));
  }

  /// The others stop waiting for this rank, for good.
  void retire() const { detail::check(mvd_retire(group_.get(), number_)); }

  [[nodiscard]] std::uint64_t ticks() const { return ticks(mvd_group_rank(group_.get())); }
  [[nodiscard]] std::uint64_t ticks(int rank) const {
    std::uint64_t count = 0;
    detail::check(mvd_ticks(group_.get(), number_, rank, &count));
    return count;
  }

 private:
  friend class Group;
  Clock(std::shared_ptr<mvd_group> group, int number) : group_(std::move(group)), number_(number) {}

  std::shared_ptr<mvd_group> group_;
  int number_;
};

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

  /// There are MVD_CLOCKS of them.
  [[nodiscard]] Clock clock(int number = 0) const { return {handle_, number}; }

  [[nodiscard]] mvd_group* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<mvd_group> handle_;
};

}  // namespace mvd
