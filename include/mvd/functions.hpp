// Functions that run where a table's rows are.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/rows.hpp>
#include <mvd/table.hpp>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace mvd {

/// One number for all the rows, such as their "sum" or "nrm2".
inline double reduce_rows(const Table& table, const std::string& function,
                          const Rows& rows = Rows::all()) {
  double result = 0;
  detail::check(
      mvd_reduce_rows(table.handle(), detail::whole(function), rows.handle(), nullptr, &result));
  return result;
}

/// The same for "dot" and "equal", which pair the rows with as many others.
inline double reduce_rows(const Table& table, const std::string& function, const Rows& rows,
                          const Rows& others) {
  double result = 0;
  const mvd_rows paired = others.handle();
  detail::check(
      mvd_reduce_rows(table.handle(), detail::whole(function), rows.handle(), &paired, &result));
  return result;
}

/// These two give a number for each row, or each pair.
inline void reduce_each_row(const Table& table, const std::string& function, const Rows& rows,
                            std::span<double> results) {
  detail::check(mvd_reduce_each_row(table.handle(), detail::whole(function), rows.handle(), nullptr,
                                    results.data(), results.size()));
}
inline void reduce_each_row(const Table& table, const std::string& function, const Rows& rows,
                            const Rows& others, std::span<double> results) {
  const mvd_rows paired = others.handle();
  detail::check(mvd_reduce_each_row(table.handle(), detail::whole(function), rows.handle(), &paired,
                                    results.data(), results.size()));
}

inline void get_columns(const Table& table, const Rows& rows, const Rows& columns,
                        BorrowedBuffer auto&& out) {
  detail::check(mvd_get_columns(table.handle(), rows.handle(), columns.handle(),
                                detail::type_of(out), std::ranges::data(out),
                                std::ranges::size(out)));
}

/// A number; rows of the same table, as Rows or as ids in braces; or Argument::values(buffer),
/// which does not own the buffer.
class Argument {
 public:
  Argument(double number) : argument_(mvd_of_number(number)) {}
  Argument(Rows rows) : rows_(std::move(rows)) {}
  Argument(std::initializer_list<std::int64_t> ids) : rows_(ids) {}
  static Argument values(const Buffer auto& values) {
    return Argument(mvd_of_values(detail::type_of(values), std::ranges::data(values),
                                  std::ranges::size(values)));
  }

  [[nodiscard]] mvd_argument handle() const {
    return rows_ ? mvd_of_rows(rows_->handle()) : argument_;
  }

 private:
  explicit Argument(const mvd_argument& argument) : argument_(argument) {}

  mvd_argument argument_{};
  std::optional<Rows> rows_;
};

struct UpdateOptions {
  Rows columns = Rows::all();
  std::uint64_t seed = 0;
};

/// rows = function(arguments). With one argument too few, the rows themselves are the first.
///
///     mvd::update_rows(table, "add", {2}, {{0}, {1}});   // row 2 = row 0 + row 1
///     mvd::update_rows(table, "mul", mvd::Rows::all(), {0.5});
inline void update_rows(const Table& table, const std::string& function, const Rows& rows,
                        std::initializer_list<Argument> arguments = {},
                        const UpdateOptions& options = {}) {
  std::vector<mvd_argument> given;
  for (const Argument& argument : arguments) given.push_back(argument.handle());
  const mvd_update_options c = {sizeof c, options.columns.handle(), options.seed};
  detail::check(mvd_update_rows(table.handle(), detail::whole(function), rows.handle(),
                                given.data(), given.size(), &c));
}

/// In a table of strings, the key of an id that one of the next two calls has given your function.
/// The id and the key last until that returns. No other number may be passed.
inline std::string_view string_of(std::uint64_t id) {
  const mvd_string key = mvd_string_of_id(id);
  return {key.data, key.size};
}

/// Copies of some consecutive rows of the selection.
template <Element T>
struct RowBlock {
  [[nodiscard]] std::size_t size() const { return ids.size(); }
  [[nodiscard]] std::span<const T> operator[](std::size_t i) const {
    return values.subspan(i * cols, cols);
  }

  std::span<const std::uint64_t> ids;
  std::span<const T> values;
  std::size_t cols;
};

/// Your own reduction: result = merge(result, per_block(RowBlock<T>)), for all of the rows in
/// order.
template <Element T, class Value>
Value map_reduce(const Table& table, const Rows& rows, Value result, auto&& per_block,
                 auto&& merge) {
  detail::with_callback(
      [&, cols = table.cols()](const std::uint64_t* ids, const void* values, std::size_t count) {
        const RowBlock<T> some{{ids, count}, {static_cast<const T*>(values), count * cols}, cols};
        static_assert(
            std::is_same_v<std::remove_cvref_t<decltype(merge(std::move(result), per_block(some)))>,
                           Value>,
            "the first result must have the type that merge returns");
        result = merge(std::move(result), per_block(some));
      },
      [&](mvd_row_reader reader, void* context) {
        return mvd_visit_rows(table.handle(), rows.handle(), static_cast<mvd_type>(kTypeOf<T>),
                              reader, context);
      });
  return result;
}

/// Your own update: change(id, first column, std::span<T>), under the rules of mvd_transform_rows.
template <Element T>
void transform_rows(const Table& table, const Rows& rows, auto&& change) {
  detail::with_callback(
      [&](std::uint64_t id, std::uint64_t first_column, void* values, std::size_t count) {
        change(id, first_column, std::span(static_cast<T*>(values), count));
      },
      [&](mvd_row_writer writer, void* context) {
        return mvd_transform_rows(table.handle(), rows.handle(), static_cast<mvd_type>(kTypeOf<T>),
                                  writer, context);
      });
}

}  // namespace mvd
