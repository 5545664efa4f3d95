#include <unistd.h>

#include <cstring>

#include "arrays.h"
#include "bindings.h"
#include "handle.h"
#include "step_options.h"

namespace mvd::python {
namespace {

// The function takes this rank's bytes, its rank, the ranks and the seconds, and returns all ranks'
// bytes.
int allgather_by(void* function, const void* own, void* all, std::size_t bytes_each,
                 double timeout) {
  return Call::run_python([&] {
    std::int32_t rank = 0;
    std::int32_t ranks = 0;
    mvd_launched_rank(&rank);
    mvd_launched_ranks(&ranks);
    const auto gathered = nb::cast<nb::bytes>(nb::handle(static_cast<PyObject*>(function))(
        nb::bytes(own, bytes_each), rank, ranks, timeout));
    if (gathered.size() != ranks * bytes_each)
      throw nb::value_error("the launcher's store has answered with the wrong number of bytes");
    std::memcpy(all, gathered.data(), gathered.size());
  });
}

Session connect_to(nb::handle address, nb::handle job, double timeout, unsigned threads,
                   nb::handle allgather) {
  const Text place(address);
  const Text id(job);
  const mvd_connect_options options = {
      sizeof options, threads, place, id, timeout, allgather.is_none() ? nullptr : allgather_by,
      allgather.ptr()};
  return make<Session, mvd_session>(mvd_connect, &options);
}

// As it is now, of which os.environ knows nothing.
nb::list own_variables() {
  nb::list all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("MVD_")) all.append(nb::bytes(*entry));
  }
  return all;
}

nb::tuple describe_session(const Session& session) {
  const InUse<mvd_session> used = session.use();
  mvd_connect_options options = {};
  options.size = sizeof options;
  call(mvd_session_describe, used, &options);
  return nb::make_tuple(nb::bytes(options.address), nb::bytes(options.job), options.timeout,
                        options.threads);
}

// Returns use(the spec that has these fields).
auto with_spec(const nb::dict& fields, const auto& use) {
  const Text optimizer(fields["optimizer"]);
  const Parameters parameters = parameters_of(nb::cast<Settings>(fields["parameters"]));
  const std::vector<mvd_parameter> listed = detail::to_c(parameters);
  const auto code = [&](const char* field) { return nb::cast<std::int32_t>(fields[field]); };
  const auto count = [&](const char* field) { return nb::cast<std::uint64_t>(fields[field]); };
  const mvd_table_spec spec = {.size = sizeof spec,
                               .kind = code("kind"),
                               .rows = count("rows"),
                               .cols = count("cols"),
                               .type = code("type"),
                               .locking = code("locking"),
                               .lifetime = code("lifetime"),
                               .init = code("init"),
                               .init_a = nb::cast<double>(fields["init_a"]),
                               .init_b = nb::cast<double>(fields["init_b"]),
                               .seed = count("seed"),
                               .optimizer = optimizer,
                               .parameters = listed.data(),
                               .parameter_count = listed.size(),
                               .workers = count("workers"),
                               .placement = code("placement"),
                               .node = nb::cast<std::uint32_t>(fields["node"]),
                               .max_keys = count("max_keys"),
                               .ttl = nb::cast<double>(fields["ttl"]),
                               .evict = code("evict"),
                               .generator = nb::cast<std::uint32_t>(fields["generator"]),
                               .key_type = code("key_type"),
                               .admit_after = nb::cast<std::uint32_t>(fields["admit_after"])};
  return use(&spec);
}

Table ensure(const Session& session, nb::handle name, const nb::dict& fields) {
  return with_spec(fields, [&](const mvd_table_spec* spec) {
    return make<Table, mvd_table>(mvd_ensure, session.use(), Text(name), spec);
  });
}

void publish_table(const Session& session, nb::handle name, const nb::dict& fields, nb::handle keys,
                   nb::handle given, bool replace) {
  const Array values = array_of(given);
  with_spec(fields, [&](const mvd_table_spec* spec) {
    call(mvd_table_publish, session.use(), Text(name), spec, rows_of(keys), values.type,
         values.data, values.count, session.publishing(spec->lifetime, replace));
  });
}

void convert_table(const Session& session, nb::handle source, mvd_type type, nb::handle name,
                   mvd_lifetime lifetime, bool replace) {
  call(mvd_convert, session.use(), Text(source), type, Text(name),
       session.publishing(lifetime, replace));
}

// The same session, which publishes into a new transaction.
Session begin_transaction(const Session& session) {
  Session staging = session;
  mvd_transaction* begun = nullptr;
  const auto begin = [&](mvd_session* open) {
    const mvd_status status = mvd_transaction_begin(open, &begun);
    staging.transaction = {begun, mvd_transaction_close};
    return status;
  };
  call(begin, session.use());
  return staging;
}

nb::list list_objects(const Session& session) {
  nb::list objects;
  const auto append = [](void* list, const mvd_object* object) {
    return Call::run_python([&] {
      static_cast<nb::list*>(list)->append(nb::make_tuple(object->name, object->kind, object->type,
                                                          object->rows, object->cols, object->bytes,
                                                          object->lifetime));
    });
  };
  call(mvd_list_objects, session.use(), +append, &objects);
  return objects;
}

// With None for a batch, which Python cannot hold.
nb::list open_together(const Session& session, const nb::list& names) {
  std::vector<Text> texts;
  for (const nb::handle name : names) texts.emplace_back(name);
  const std::vector<const char*> pointers(texts.begin(), texts.end());
  std::vector<mvd_opened> objects(pointers.size());
  const auto take = [&] {
    nb::list all;
    for (const auto& [table, sparse, batch] : objects) {
      mvd_batch_close(batch);
      all.append(table != nullptr    ? nb::cast(Table(table))
                 : sparse != nullptr ? nb::cast(Sparse(sparse))
                                     : nb::none());
    }
    return all;
  };
  try {
    call(mvd_open_together, session.use(), pointers.data(), pointers.size(), objects.data());
  } catch (...) {
    take();  // a signal's handler raised as it succeeded
    throw;
  }
  return take();
}

}  // namespace

void bind_sessions(nb::module_& module) {
  module.def("connect", connect_to, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("allgather") = nb::none());
  module.def("own_variables", own_variables);
  bind_handle<Session>(module, "Session")
      .def("describe", describe_session)
      .def("ensure", ensure)
      .def("publish", publish_table)
      .def("convert", convert_table)
      .def("objects", list_objects)
      .def("begin", begin_transaction)
      .def("commit",
           [](const Session& session) {
             const auto kept = session.transaction;
             call(mvd_transaction_commit, kept.get());
           })
      .def("end",
           [](Session& session) {
             session.transaction.reset();
             session.close();
           })
      .def("open",
           [](const Session& session, nb::handle name, mvd_access access) {
             return make<Table, mvd_table>(mvd_open, session.use(), Text(name), access);
           })
      .def("open_together", open_together)
      .def("resize", [](const Session& session, nb::handle name,
                        std::uint64_t rows) { call(mvd_resize, session.use(), Text(name), rows); })
      .def("remove", [](const Session& session,
                        nb::handle name) { call(mvd_remove, session.use(), Text(name)); })
      .def("cancel", [](const Session& session) { mvd_session_cancel(session.use()); })
      .def("resume", [](const Session& session) { mvd_session_resume(session.use()); });
}

}  // namespace mvd::python
