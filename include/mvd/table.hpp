#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/rows.hpp>
#include <mvd/spec.hpp>

#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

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

/// A shared matrix or array. Buffers hold the selected rows one after another.
class Table {
 public:
  /// Takes ownership of a C handle.
  explicit Table(mvd_table* handle) : handle_(handle, mvd_table_close) {}

  [[nodiscard]] std::uint64_t rows() const { return described().rows; }
  [[nodiscard]] std::uint64_t cols() const { return described().cols; }
  [[nodiscard]] TableSpec spec() const {
    const mvd_table_spec c = described();
    return {.kind = Kind{c.kind},
            .rows = c.rows,
            .cols = c.cols,
            .type = Type{c.type},
            .init = {c.init, c.init_a, c.init_b, c.seed},
            .locking = Locking{c.locking},
            .lifetime = Lifetime{c.lifetime}};
  }

  void get(Rows rows, BorrowedBuffer auto&& out) const { call(mvd_get, rows, out); }
  void set(Rows rows, const Buffer auto& values) const { call(mvd_set, rows, values); }
  void add(Rows rows, const Buffer auto& values) const { call(mvd_add, rows, values); }

  void get(BorrowedBuffer auto&& out) const { get(Rows::all(), out); }
  void set(const Buffer auto& values) const { set(Rows::all(), values); }
  void add(const Buffer auto& values) const { add(Rows::all(), values); }

  Request get_async(Rows rows, BorrowedBuffer auto&& out) const {
    return start(mvd_get_async, rows, out);
  }
  Request set_async(Rows rows, BorrowedBuffer auto&& values) const {
    return start(mvd_set_async, rows, values);
  }
  Request add_async(Rows rows, BorrowedBuffer auto&& values) const {
    return start(mvd_add_async, rows, values);
  }

  /// view<const float>() reads any table; view<float>() also writes, if the table is hogwild.
  template <class T>
  [[nodiscard]] View<T> view() const {
    if (kTypeOf<std::remove_const_t<T>> != spec().type) {
      throw Error(MVD_INVALID, "the view's element type is not the table's");
    }
    mvd_view* view = nullptr;
    detail::check(
        mvd_view_open(handle(), std::is_const_v<T> ? MVD_ACCESS_READ : MVD_ACCESS_WRITE, &view));
    return View<T>(view, rows(), cols());
  }

  [[nodiscard]] mvd_table* handle() const { return handle_.get(); }

 private:
  [[nodiscard]] mvd_table_spec described() const {
    mvd_table_spec c = {};
    c.size = sizeof c;
    detail::check(mvd_table_describe(handle(), &c));
    return c;
  }

  template <class Verb, class R, class... Outputs>
  void call(Verb verb, const Rows& rows, R& buffer, Outputs... outputs) const {
    constexpr auto kType = static_cast<mvd_type>(kTypeOf<std::ranges::range_value_t<R>>);
    detail::check(verb(handle(), rows.handle(), kType, std::ranges::data(buffer),
                       std::ranges::size(buffer), outputs...));
  }

  template <class Verb, class R>
  Request start(Verb verb, const Rows& rows, R& buffer) const {
    mvd_request* request = nullptr;
    call(verb, rows, buffer, &request);
    return Request(request);
  }

  std::shared_ptr<mvd_table> handle_;
};

}  // namespace mvd
