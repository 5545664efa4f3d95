// Row functions and pooled lookup.
#include <cstring>
#include <deque>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "handle.h"
#include "step_options.h"

namespace mvd::python {
namespace {

using MaybeObject = std::optional<nb::object>;

std::optional<Rows> paired_rows(const MaybeObject& others) {
  return others ? std::optional(rows_of(*others)) : std::nullopt;
}

double reduce_rows(const Table& table, nb::handle function, nb::handle ids,
                   const MaybeObject& others) {
  const std::optional<Rows> paired = paired_rows(others);
  double result = 0;
  call(mvd_reduce_rows, table.use(), Text(function), rows_of(ids), paired ? &paired->c : nullptr,
       &result);
  return result;
}

void reduce_each_row(const Table& table, nb::handle function, nb::handle ids,
                     const MaybeObject& others, nb::handle out) {
  const std::optional<Rows> paired = paired_rows(others);
  const Array results = array_of(out);
  call(mvd_reduce_each_row, table.use(), Text(function), rows_of(ids),
       paired ? &paired->c : nullptr, results.as<double>(), results.count);
}

void get_columns(const Table& table, nb::handle ids, nb::handle columns, nb::handle out) {
  const Array values = array_of(out);
  call(mvd_get_columns, table.use(), rows_of(ids), rows_of(columns), values.type, values.data,
       values.count);
}

// From a float, an array of values, or a tuple that holds ids.
mvd_argument argument_of(nb::handle given, std::deque<Rows>& kept) {
  if (nb::isinstance<nb::float_>(given)) return mvd_of_number(nb::cast<double>(given));
  if (nb::isinstance<nb::tuple>(given)) return mvd_of_rows(kept.emplace_back(rows_of(given[0])));
  const Array values = array_of(given);
  return mvd_of_values(values.type, values.data, values.count);
}

void update_rows(const Table& table, nb::handle function, nb::handle ids, const nb::list& given,
                 nb::handle columns, std::uint64_t seed) {
  std::vector<mvd_argument> arguments;
  std::deque<Rows> kept;
  for (const nb::handle argument : given) arguments.push_back(argument_of(argument, kept));
  const mvd_update_options options = {sizeof options, kept.emplace_back(rows_of(columns)), seed};
  call(mvd_update_rows, table.use(), Text(function), rows_of(ids), arguments.data(),
       arguments.size(), &options);
}

void transform_rows(const Table& table, nb::handle ids, nb::handle change) {
  struct Context {
    nb::handle change;
    mvd_type type;
    bool has_strings;
  } context = {change, table.spec.type, table.spec.key_type == MVD_KEY_STRING};
  const mvd_row_writer writer = [](void* given, std::uint64_t id, std::uint64_t first_column,
                                   void* values, std::size_t count) {
    return Call::run_python([&] {
      // A copy, since the function may keep it.
      const Context& same = *static_cast<Context*>(given);
      const nb::object row = new_array(same.type, std::array{static_cast<std::intptr_t>(count)});
      const std::size_t bytes = array_of(row).bytes;
      std::memcpy(array_of(row).data, values, bytes);
      const mvd_string key = same.has_strings ? mvd_string_of_id(id) : mvd_string{};
      same.change(
          same.has_strings ? nb::object(nb::str(key.data, key.size)) : nb::object(nb::int_(id)),
          first_column, row);
      if (array_of(row).bytes != bytes) throw nb::value_error("the function resized the row");
      std::memcpy(values, array_of(row).data, bytes);
    });
  };
  call(mvd_transform_rows, table.use(), rows_of(ids), table.spec.type, writer, &context);
}

// As an argument of call(), from the fields of a Bags.
class BagsArgument {
 public:
  explicit BagsArgument(const nb::tuple& fields)
      : ids_(rows_of(fields[0])), offsets_(rows_of(fields[1])) {
    bags_.size = sizeof bags_;
    bags_.ids = ids_;
    bags_.offsets = offsets_;
    bags_.pooling = nb::cast<mvd_pooling>(fields[2]);
    if (!fields[3].is_none()) {
      const Array weights = array_of(fields[3]);
      bags_.weights = weights.data;
      bags_.weight_count = weights.count;
      bags_.weight_type = weights.type;
    }
    padding_.give(fields[4], bags_);
    if (!fields[5].is_none()) {
      const Array winners = array_of(fields[5]);
      bags_.winners = winners.as<std::int64_t>();
      bags_.winner_count = winners.count;
    }
  }
  BagsArgument(const BagsArgument&) = delete;
  BagsArgument& operator=(const BagsArgument&) = delete;

  operator const mvd_bags*() const { return &bags_; }

 private:
  const Rows ids_, offsets_;
  mvd_bags bags_ = {};
  Padding padding_;
};

}  // namespace

void bind_functions(nb::module_& module) {
  module.def("reduce_rows", reduce_rows)
      .def("reduce_each_row", reduce_each_row)
      .def("get_columns", get_columns)
      .def("update_rows", update_rows)
      .def("transform_rows", transform_rows)
      .def("pool",
           [](const Table& table, const nb::tuple& bags, nb::handle out) {
             const Array rows = array_of(out);
             call(mvd_pool, table.use(), BagsArgument(bags), rows.type, rows.data, rows.count);
           })
      .def("pool_step", [](const Table& table, const nb::tuple& bags, nb::handle gradients,
                           const StepOptions& options) {
        const Array rows = array_of(gradients);
        call(mvd_pool_step, table.use(), BagsArgument(bags), rows.type, rows.data, rows.count,
             StepArgument(options));
      });
}

}  // namespace mvd::python
