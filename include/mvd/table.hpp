#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/optimizer.hpp>
#include <mvd/rows.hpp>
#include <mvd/spec.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace mvd {

/// An asynchronous call. Its buffer is valid, and the caller's again, once a wait has seen it
/// finish. Destroying the last copy waits too, but drops any error.
///
///     mvd::Request fetch = table.get_async(next_ids, next_rows);
///     train(rows);
///     fetch.wait();
class [[nodiscard]] Request {
 public:
  /// Takes ownership of a C handle.
  explicit Request(mvd_request* handle) : handle_(handle, mvd_request_close) {}

  /// Throws what the call would have thrown.
  void wait() const { detail::check(mvd_request_wait(handle(), MVD_FOREVER, nullptr)); }

  /// The same, but false if the call is still running after `timeout`.
  [[nodiscard]] bool wait_for(Timeout timeout) const {
    int finished = 0;
    detail::check(mvd_request_wait(handle(), timeout.count(), &finished));
    return finished != 0;
  }

  [[nodiscard]] mvd_request* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<mvd_request> handle_;
};

/// A table's own memory, unlocked. It stays mapped as long as any copy of the view.
template <class T>
class View {
 public:
  [[nodiscard]] std::span<T> operator[](std::uint64_t row) const {
    return {data_ + row * stride_, cols_};
  }
  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] std::uint64_t rows() const { return rows_; }
  [[nodiscard]] std::uint64_t cols() const { return cols_; }
  /// Elements from the start of one row to the start of the next.
  [[nodiscard]] std::size_t stride() const { return stride_; }

 private:
  friend class Table;
  View(mvd_view* handle, std::uint64_t rows, std::uint64_t cols)
      : handle_(handle, mvd_view_close),
        data_(static_cast<T*>(mvd_view_data(handle))),
        stride_(mvd_view_stride(handle)),
        rows_(rows),
        cols_(cols) {}

  std::shared_ptr<mvd_view> handle_;
  T* data_;
  std::size_t stride_;
  std::uint64_t rows_;
  std::uint64_t cols_;
};

struct RowRange {
  std::uint64_t first;
  std::uint64_t count;
};

/// A shared matrix, array or keyed table. Buffers hold the selected rows one after another.
class Table {
 public:
  /// Takes ownership of a C handle.
  explicit Table(mvd_table* handle) : handle_(handle, mvd_table_close) {}

  [[nodiscard]] std::uint64_t rows() const { return described().rows; }
  [[nodiscard]] std::uint64_t cols() const { return described().cols; }
  [[nodiscard]] TableSpec spec() const {
    const mvd_table_spec c = described();
    Parameters parameters;
    for (const auto& [name, value] : std::span(c.parameters, c.parameter_count))
      parameters.push_back({name, value});
    return {.kind = Kind{c.kind},
            .rows = c.rows,
            .cols = c.cols,
            .type = Type{c.type},
            .init = {c.init, c.init_a, c.init_b, c.seed, c.generator},
            .optimizer = {c.optimizer != nullptr ? c.optimizer : "", parameters, c.workers},
            .locking = Locking{c.locking},
            .lifetime = Lifetime{c.lifetime},
            .placement = {c.placement, c.node},
            .evict = c.evict != MVD_EVICT_NEVER
                         ? std::optional(Evict{c.max_keys, EvictBy{c.evict}, c.ttl})
                         : std::nullopt,
            .key_type = KeyType{c.key_type},
            .admit_after = c.admit_after};
  }

  /// Those on this thread's NUMA node if the table is partitioned, and otherwise all.
  [[nodiscard]] RowRange near_rows() const {
    RowRange near = {};
    detail::check(mvd_near_rows(handle(), &near.first, &near.count));
    return near;
  }

  void get(const Rows& rows, BorrowedBuffer auto&& out) const {
    move(mvd_get, mvd_get_row, rows, out);
  }
  void set(const Rows& rows, const Buffer auto& values) const {
    move(mvd_set, mvd_set_row, rows, values);
  }
  void add(const Rows& rows, const Buffer auto& values) const {
    move(mvd_add, mvd_add_row, rows, values);
  }
  void step(const Rows& rows, const Buffer auto& gradients, const StepOptions& options = {}) const {
    call(mvd_step, rows, gradients, detail::CStepOptions(options).get());
  }

  void get(BorrowedBuffer auto&& out) const { get(Rows::all(), out); }
  void set(const Buffer auto& values) const { set(Rows::all(), values); }
  void add(const Buffer auto& values) const { add(Rows::all(), values); }
  void step(const Buffer auto& gradients) const { step(Rows::all(), gradients); }

  Request get_async(const Rows& rows, BorrowedBuffer auto&& out) const {
    return start(mvd_get_async, rows, out);
  }
  Request set_async(const Rows& rows, BorrowedBuffer auto&& values) const {
    return start(mvd_set_async, rows, values);
  }
  Request add_async(const Rows& rows, BorrowedBuffer auto&& values) const {
    return start(mvd_add_async, rows, values);
  }
  Request step_async(const Rows& rows, BorrowedBuffer auto&& gradients,
                     const StepOptions& options = {}) const {
    return start(mvd_step_async, rows, gradients, detail::CStepOptions(options).get());
  }

  /// Reads a part of the optimizer's state, such as Adam's "m". One with a value a row is double.
  void get_state(const std::string& part, const Rows& rows, BorrowedBuffer auto&& out,
                 std::optional<std::int32_t> worker = {}) const {
    detail::check(mvd_get_state(handle(), detail::whole(part), worker ? &*worker : nullptr,
                                rows.handle(), detail::type_of(out), std::ranges::data(out),
                                std::ranges::size(out)));
  }

  /// Replaces a part of it, given as get_state() gives it.
  void set_state(const std::string& part, const Rows& rows, const Buffer auto& values,
                 std::optional<std::int32_t> worker = {}) const {
    detail::check(mvd_set_state(handle(), detail::whole(part), worker ? &*worker : nullptr,
                                rows.handle(), detail::type_of(values), std::ranges::data(values),
                                std::ranges::size(values)));
  }

  /// The rows keep their weights, and every worker's optimizer starts on them afresh.
  void reset_state(const Rows& rows = Rows::all()) const {
    detail::check(mvd_reset_state(handle(), rows.handle()));
  }

  /// For keyed tables: get(), which also tells which of the keys are there.
  void find(const Rows& keys, BorrowedBuffer auto&& out, std::span<std::uint8_t> found) const {
    call(mvd_find, keys, out, found.data(), found.size());
  }

  /// Returns how many of the keys were there.
  std::uint64_t erase(const Rows& keys) const {
    std::uint64_t erased = 0;
    detail::check(mvd_erase(handle(), keys.handle(), &erased));
    return erased;
  }

  [[nodiscard]] std::uint64_t key_count() const {
    std::uint64_t count = 0;
    detail::check(mvd_count_keys(handle(), &count));
    return count;
  }

  /// In no particular order, as std::uint64_t, std::int64_t or std::string.
  template <class Key = std::uint64_t>
  [[nodiscard]] std::vector<Key> keys() const {
    if constexpr (std::is_same_v<Key, std::string>) {
      mvd_string_list* list = nullptr;
      detail::check(mvd_list_strings(handle(), &list));
      return detail::strings_in(list);
    } else {
      static_assert(std::is_same_v<std::make_unsigned_t<Key>, std::uint64_t>);
      std::vector<Key> listed;
      std::uint64_t count = key_count();
      do {
        listed.resize(count + count / 16 + 64);  // others may be inserting
        detail::check(mvd_list_keys(handle(), reinterpret_cast<std::uint64_t*>(listed.data()),
                                    listed.size(), &count));
      } while (count > listed.size());
      listed.resize(count);
      return listed;
    }
  }

  /// Whether its integer keys were written as signed ones.
  [[nodiscard]] bool has_signed_keys() const {
    int is_signed = 0;
    detail::check(mvd_has_signed_keys(handle(), &is_signed));
    return is_signed != 0;
  }

  /// Gives absent keys their rows now, whatever `admit_after` is.
  void admit(const Rows& keys) const { detail::check(mvd_admit(handle(), keys.handle())); }

  /// For tables that evict: how often and how lately each key was written.
  void get_usage(const Rows& keys, std::span<mvd_key_usage> out) const {
    detail::check(mvd_get_usage(handle(), keys.handle(), out.data(), out.size()));
  }

  /// view<const float>() reads any table; view<float>() also writes, if the table is hogwild.
  template <class T>
  [[nodiscard]] View<T> view() const {
    if (kTypeOf<std::remove_const_t<T>> != Type{mvd_value_type(described().type)}) {
      throw Error(MVD_INVALID, "the view's element type is not the table's");
    }
    mvd_view* view = nullptr;
    detail::check(
        mvd_view_open(handle(), std::is_const_v<T> ? MVD_ACCESS_READ : MVD_ACCESS_WRITE, &view));
    return View<T>(view, rows(), cols());
  }

  /// Whether it has been replaced or removed.
  [[nodiscard]] bool outdated() const { return mvd_table_outdated(handle()) != 0; }

  /// This, or if it is outdated, the table that has its name now.
  [[nodiscard]] Table latest() const {
    if (!outdated()) return *this;
    mvd_table* newer = nullptr;
    detail::check(mvd_table_reopen(handle(), &newer));
    return Table(newer);
  }

  [[nodiscard]] mvd_table* handle() const { return handle_.get(); }

 private:
  friend class Matrix;

  [[nodiscard]] mvd_table_spec described() const {
    mvd_table_spec c = {};
    c.size = sizeof c;
    detail::check(mvd_table_describe(handle(), &c));
    return c;
  }

  template <class Verb, class R, class... Rest>
  void call(Verb verb, const Rows& rows, R& buffer, Rest... rest) const {
    detail::check(verb(handle(), rows.handle(), detail::type_of(buffer), std::ranges::data(buffer),
                       std::ranges::size(buffer), rest...));
  }

  template <class Verb, class RowVerb, class R>
  void move(Verb verb, RowVerb for_one, const Rows& rows, R& buffer) const {
    const std::int64_t id = rows.only_id();
    if (id < 0) return call(verb, rows, buffer);
    detail::check(for_one(handle(), id, detail::type_of(buffer), std::ranges::data(buffer),
                          std::ranges::size(buffer)));
  }

  template <class Verb, class R, class... Rest>
  Request start(Verb verb, const Rows& rows, R& buffer, Rest... rest) const {
    mvd_request* request = nullptr;
    call(verb, rows, buffer, rest..., &request);
    return Request(request);
  }

  std::shared_ptr<mvd_table> handle_;
};

}  // namespace mvd
