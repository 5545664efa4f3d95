#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace mvd {

enum class Reduction : mvd_reduction {
  sum = MVD_REDUCE_SUM,
  min = MVD_REDUCE_MIN,
  max = MVD_REDUCE_MAX,
  bit_or = MVD_REDUCE_OR
};

/// A vector, array, span or the like that a collective can write to, and whose bytes can be copied.
template <class R>
concept CollectiveBuffer = std::ranges::contiguous_range<R> && std::ranges::borrowed_range<R> &&
    std::ranges::output_range<R, std::ranges::range_value_t<R>> &&
    std::is_trivially_copyable_v<std::ranges::range_value_t<R>>;

/// As mvd_snapshot. std::as_bytes makes a part from a span.
struct Snapshot {
  std::uint64_t version = 0;
  std::span<const std::byte> global = {};
  std::span<const std::byte> local = {};
};

namespace detail {

template <class T>
constexpr mvd_type number_type() {
  static_assert(std::is_arithmetic_v<T> && !std::same_as<T, bool> &&
                    (sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8),
                "allreduce takes numbers of 1, 4 or 8 bytes");
  if (std::floating_point<T>) return sizeof(T) == 4 ? MVD_F32 : MVD_F64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? MVD_I8 : MVD_U8;
  if (std::is_signed_v<T>) return sizeof(T) == 4 ? MVD_I32 : MVD_I64;
  return sizeof(T) == 4 ? MVD_U32 : MVD_U64;
}

}  // namespace detail

/// One of the counters by which ranks keep pace with each other. It keeps its rank in the group.
///
///     clock.wait(2);   // no rank is more than two steps behind
///     train();
///     clock.tick();
class Clock {
 public:
  void tick() const { detail::check(mvd_clock_tick(group_.get(), number_)); }

  /// Waits until no rank is more than `staleness` ticks behind this one.
  void wait(std::int64_t staleness = 0, Timeout timeout = kForever) const {
    detail::check(mvd_clock_wait(group_.get(), number_, staleness, timeout.count()));
  }

  /// The others stop waiting for this rank, for good.
  void retire() const { detail::check(mvd_clock_retire(group_.get(), number_)); }

  [[nodiscard]] std::uint64_t ticks() const { return ticks(mvd_group_rank(group_.get())); }
  [[nodiscard]] std::uint64_t ticks(int rank) const {
    std::uint64_t count = 0;
    detail::check(mvd_clock_ticks(group_.get(), number_, rank, &count));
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

  /// In place. Every rank gets the same bits.
  template <CollectiveBuffer R>
  void allreduce(R&& values, Reduction reduction = Reduction::sum,
                 Timeout timeout = kForever) const {
    detail::check(mvd_allreduce(handle(), static_cast<mvd_reduction>(reduction),
                                detail::number_type<std::ranges::range_value_t<R>>(),
                                std::ranges::data(values), std::ranges::size(values),
                                timeout.count()));
  }

  void broadcast(CollectiveBuffer auto&& values, int root, Timeout timeout = kForever) const {
    const std::span all(values);
    detail::check(mvd_broadcast(handle(), root, all.data(), all.size_bytes(), timeout.count()));
  }

  /// This rank has `count` of the elements in place, from `first` on, and gets the others' shares.
  void allgather(CollectiveBuffer auto&& values, std::size_t first, std::size_t count,
                 Timeout timeout = kForever) const {
    const std::span all(values);
    const auto in_bytes = [](std::size_t elements) {
      return elements <= SIZE_MAX / sizeof all[0] ? elements * sizeof all[0] : SIZE_MAX;
    };
    detail::check(mvd_allgather(handle(), all.data(), all.size_bytes(), in_bytes(first),
                                in_bytes(count), timeout.count()));
  }

  void save_snapshot(const Snapshot& snapshot, Timeout timeout = kForever) const {
    const mvd_snapshot c = {sizeof c,
                            snapshot.version,
                            snapshot.global.data(),
                            snapshot.global.size(),
                            snapshot.local.data(),
                            snapshot.local.size()};
    detail::check(mvd_save_snapshot(handle(), &c, timeout.count()));
  }

  /// Its version is 0 if there is none. Its parts last until the next load or save.
  [[nodiscard]] Snapshot load_snapshot() const {
    mvd_snapshot c = {};
    c.size = sizeof c;
    detail::check(mvd_load_snapshot(handle(), &c));
    return {c.version,
            {static_cast<const std::byte*>(c.global), c.global_bytes},
            {static_cast<const std::byte*>(c.local), c.local_bytes}};
  }

  /// There are MVD_CLOCKS of them.
  [[nodiscard]] Clock clock(int number = 0) const { return {handle_, number}; }

  [[nodiscard]] mvd_group* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<mvd_group> handle_;
};

}  // namespace mvd
