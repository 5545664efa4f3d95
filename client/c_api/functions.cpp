// The exported row functions.
#include <bit>

#include "c_api/boundary.h"

using namespace mvd::client;
namespace core = mvd::core;
namespace op = core::op;

namespace {

template <class T>
std::span<T> checked_span(T* data, std::size_t count, const char* what) {
  if (count > 0 && core::is_null_or_misaligned(data, alignof(T)))
    fail(MVD_INVALID, "the pointer to the {} is null or misaligned", what);
  return {data, count};
}

op::Reduce reduction(const char* function, const mvd_rows& rows, const mvd_rows* others,
                     CallKeys& keys) {
  return {&required(function, "name of the function"), keys(rows),
          others != nullptr ? std::optional(keys(*others)) : std::nullopt};
}

void go_on_if_zero(int answer) {
  if (answer != 0) fail(MVD_CANCELLED, "the caller's function ended the call");
}

}  // namespace

mvd_status mvd_reduce_rows(mvd_table* handle, const char* function, mvd_rows rows,
                           const mvd_rows* others, double* result) {
  return guarded([&] {
    double& place = required(result, "place for the result");
    CallKeys keys;
    place = std::bit_cast<double>(table_of(handle).run(reduction(function, rows, others, keys)));
  });
}

mvd_status mvd_reduce_each_row(mvd_table* handle, const char* function, mvd_rows rows,
                               const mvd_rows* others, double* results, size_t count) {
  return guarded([&] {
    CallKeys keys;
    op::Reduce reduce = reduction(function, rows, others, keys);
    reduce.each = checked_span(results, count, "results");
    table_of(handle).run(reduce);
  });
}

mvd_status mvd_get_columns(mvd_table* handle, mvd_rows rows, mvd_rows columns, mvd_type type,
                           void* values, size_t count) {
  return guarded([&] {
    table_of(handle).run(op::GetColumns{
        {core::Verb::kGet, CallKeys()(rows), type, static_cast<std::byte*>(values), count},
        columns});
  });
}

mvd_status mvd_update_rows(mvd_table* handle, const char* function, mvd_rows rows,
                           const mvd_argument* arguments, size_t argument_count,
                           const mvd_update_options* options) {
  return guarded([&] {
    CallKeys keys;
    rows = keys(rows);
    std::vector<mvd_argument> given;
    for (mvd_argument argument : checked_span(arguments, argument_count, "arguments")) {
      if (argument.form == MVD_ARGUMENT_ROWS) argument.rows = keys(argument.rows);
      given.push_back(argument);
    }
    table_of(handle).run(op::Update{&required(function, "name of the function"), rows, given,
                                    read_struct(options, "mvd_update_options")});
  });
}

mvd_status mvd_visit_rows(mvd_table* handle, mvd_rows rows, mvd_type type, mvd_row_reader reader,
                          void* context) {
  return guarded([&] {
    required(reader, "function");
    const auto read = [&](std::span<const std::uint64_t> ids, const std::byte* values) {
      go_on_if_zero(reader(context, ids.data(), values, ids.size()));
    };
    table_of(handle).steady_table()->visit(CallKeys()(rows), type, read);
  });
}

mvd_status mvd_transform_rows(mvd_table* handle, mvd_rows rows, mvd_type type,
                              mvd_row_writer writer, void* context) {
  return guarded([&] {
    required(writer, "function");
    const auto write = [&](std::uint64_t id, std::uint64_t first_column, std::byte* values,
                           std::size_t count) {
      go_on_if_zero(writer(context, id, first_column, values, count));
    };
    table_of(handle).transform(CallKeys()(rows), type, write);
  });
}
