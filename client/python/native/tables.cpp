// The four verbs do nothing, and say so, unless their arguments can be used as they are. The Python
// code then converts them, or names what is wrong.
#include "bindings.h"
#include "handle.h"
#include "selection.h"
#include "step_options.h"
#include "tensors.h"

namespace mvd::python {
namespace {

void move_rows(auto verb, auto for_one, const Table& table, const Selection& selection,
               const Array& values) {
  if (const std::optional<std::int64_t> id = selection.only_id()) {
    call(for_one, table.use(), *id, values.type, values.data, values.count);
  } else {
    call(verb, table.use(), selection.rows(), values.type, values.data, values.count);
  }
}

nb::object get_rows(const Table& table, nb::handle ids, nb::object out) {
  const Selection selection(table.spec, ids);
  if (selection.is_ready() && out.is_none()) out = new_array(table.spec.type, selection.shape());
  const std::optional<Array> room = selection.room_in(out);
  if (!room) return nb::none();
  move_rows(mvd_get, mvd_get_row, table, selection, *room);
  if (room->is_tensor) note_written(out);
  return out;
}

template <auto kVerb, auto kForOne>
bool write_rows(const Table& table, nb::handle ids, nb::handle given) {
  const Selection selection(table.spec, ids);
  const std::optional<Array> values = selection.values_in(given);
  if (values) move_rows(kVerb, kForOne, table, selection, *values);
  return values.has_value();
}

bool step_rows(const Table& table, nb::handle ids, nb::handle given, const StepOptions& options) {
  const Selection selection(table.spec, ids);
  const std::optional<Array> values = selection.values_in(given);
  if (values) {
    call(mvd_step, table.use(), selection.rows(), values->type, values->data, values->count,
         StepArgument(options));
  }
  return values.has_value();
}

nb::dict describe_table(const Table& table) {
  const InUse<mvd_table> used = table.use();
  const mvd_table_spec& spec = table.spec;
  Settings parameters;
  for (const auto& [name, value] : std::span(spec.parameters, spec.parameter_count))
    parameters[name] = value;
  nb::dict fields;
  fields["kind"] = spec.kind;
  fields["rows"] = spec.rows;
  fields["cols"] = spec.cols;
  fields["type"] = table.stored;
  fields["locking"] = spec.locking;
  fields["lifetime"] = spec.lifetime;
  fields["init"] = spec.init;
  fields["init_a"] = spec.init_a;
  fields["init_b"] = spec.init_b;
  fields["seed"] = spec.seed;
  fields["generator"] = spec.generator;
  fields["optimizer"] = spec.optimizer != nullptr ? spec.optimizer : "";
  fields["parameters"] = parameters;
  fields["workers"] = spec.workers;
  fields["placement"] = spec.placement;
  fields["node"] = spec.node;
  fields["evict"] = spec.evict;
  fields["max_keys"] = spec.max_keys;
  fields["ttl"] = spec.ttl;
  fields["key_type"] = spec.key_type;
  fields["admit_after"] = spec.admit_after;
  return fields;
}

template <auto kVerb>
void move_state(const Table& table, nb::handle part, std::optional<std::int32_t> worker,
                nb::handle ids, nb::handle buffer) {
  const Array values = array_of(buffer);
  call(kVerb, table.use(), Text(part), worker ? &*worker : nullptr, rows_of(ids), values.type,
       values.data, values.count);
}

nb::object view_of(const Table& table, bool is_writable) {
  mvd_view* view = nullptr;
  call(mvd_view_open, table.use(), is_writable ? MVD_ACCESS_WRITE : MVD_ACCESS_READ, &view);
  const nb::capsule owner(
      view, [](void* done) noexcept { mvd_view_close(static_cast<mvd_view*>(done)); });
  return array_over(mvd_view_data(view), table.spec.type, table.spec.rows, table.spec.cols,
                    mvd_view_stride(view), is_writable, owner);
}

void bind_keys(nb::class_<Table>& tables) {
  tables
      .def("find",
           [](const Table& table, nb::handle keys, nb::handle out, nb::handle found) {
             const Array values = array_of(out);
             const Array flags = array_of(found);
             call(mvd_find, table.use(), rows_of(keys), values.type, values.data, values.count,
                  flags.as<std::uint8_t>(), flags.count);
           })
      .def("erase",
           [](const Table& table, nb::handle keys) {
             std::uint64_t erased = 0;
             call(mvd_erase, table.use(), rows_of(keys), &erased);
             return erased;
           })
      .def("get_usage",
           [](const Table& table, nb::handle keys, nb::handle out) {
             const Array pairs = array_of(out);
             call(mvd_get_usage, table.use(), rows_of(keys), pairs.as<mvd_key_usage>(),
                  pairs.count / 2);
           })
      .def("admit",
           [](const Table& table, nb::handle keys) { call(mvd_admit, table.use(), rows_of(keys)); })
      .def("has_signed_keys",
           [](const Table& table) {
             int is_signed = 0;
             call(mvd_has_signed_keys, table.use(), &is_signed);
             return is_signed != 0;
           })
      .def("list_strings",
           [](const Table& table) {
             mvd_string_list* keys = nullptr;
             call(mvd_list_strings, table.use(), &keys);
             return strings_in(keys);
           })
      .def("count_keys",
           [](const Table& table) {
             std::uint64_t count = 0;
             call(mvd_count_keys, table.use(), &count);
             return count;
           })
      .def("list_keys", [](const Table& table, nb::handle out) {
        const Array keys = array_of(out);
        std::uint64_t count = 0;
        call(mvd_list_keys, table.use(), keys.as<std::uint64_t>(), keys.count, &count);
        return count;
      });
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<StepOptions>(module, "StepOptions")
      .def("__init__", [](StepOptions* options, const Settings& parameters, bool merge,
                          bool check_finite, std::optional<std::int32_t> worker) {
        new (options) StepOptions{parameters_of(parameters), merge, check_finite, worker};
      });

  const auto any = nb::arg().none();
  nb::class_<Table> tables = bind_handle<Table>(module, "Table");
  tables.def("get", get_rows, any, any)
      .def("set", write_rows<mvd_set, mvd_set_row>, any, any)
      .def("add", write_rows<mvd_add, mvd_add_row>, any, any)
      .def("step", step_rows, any, any, nb::arg())
      .def("describe", describe_table)
      .def("get_state", move_state<mvd_get_state>)
      .def("set_state", move_state<mvd_set_state>)
      .def("reset_state", [](const Table& table,
                             nb::handle ids) { call(mvd_reset_state, table.use(), rows_of(ids)); })
      .def("view", view_of)
      .def("outdated", [](const Table& table) { return ask(mvd_table_outdated, table.use()); })
      .def("reopen",
           [](const Table& table) { return make<Table, mvd_table>(mvd_table_reopen, table.use()); })
      .def("near_rows", [](const Table& table) {
        std::uint64_t first = 0;
        std::uint64_t count = 0;
        call(mvd_near_rows, table.use(), &first, &count);
        return nb::make_tuple(first, count);
      });
  bind_keys(tables);
}

}  // namespace mvd::python
