// The exported functions for errors and sessions.
#include <array>
#include <map>

#include "c_api/boundary.h"
#include "cluster/lifecycle.h"
#include "cluster/listing.h"
#include "cluster/whole_tables.h"

using namespace mvd::client;

namespace {

// Not a string, so that reporting "out of memory" needs none.
thread_local std::array<char, 1024> last_error;

}  // namespace

mvd_status mvd::client::record(const std::exception& error) {
  std::strncpy(last_error.data(), error.what(), last_error.size() - 1);
  return core::status_of(error);
}

const char* mvd_last_error() { return last_error.data(); }
const char* mvd_version() { return MVD_VERSION; }

mvd_status mvd_connect(const mvd_connect_options* options, mvd_session** session) {
  return create(session, [&] {
    return new mvd_session{std::make_shared<Session>(read_struct(options, "mvd_connect_options"))};
  });
}

void mvd_session_close(mvd_session* session) { delete session; }

mvd_status mvd_session_describe(const mvd_session* session, mvd_connect_options* options) {
  return guarded([&] {
    write_struct(required(session, "session").session->options(), options, "mvd_connect_options");
  });
}

void mvd_session_cancel(mvd_session* session) {
  if (session != nullptr) session->session->set_cancelled(true);
}

void mvd_session_resume(mvd_session* session) {
  if (session != nullptr) session->session->set_cancelled(false);
}

void mvd_check_waits(int (*check)(void* context), void* context) {
  mvd::core::check_waits(check, context);
}

mvd_status mvd_resize(mvd_session* session, const char* name, uint64_t rows) {
  return guarded([&] {
    const mvd::core::control::Resize request{.name = object_name(name), .rows = rows};
    required(session, "session").session->with_cluster([&](const ClusterPtr& cluster) {
      mvd::core::resize_table(*cluster, request);
    });
  });
}

Publishing::Publishing(mvd_session* session, const mvd_publish_options* given)
    : options(read_struct(given, "mvd_publish_options")),
      link(options.transaction != nullptr ? options.transaction->link
                                          : required(session, "session").session->link()) {
  if (options.transaction == nullptr) return;
  if (required(session, "session").session != options.transaction->session)
    fail(MVD_INVALID, "the transaction is of another session");
  link.transaction = &options.transaction->objects;
}

mvd_status mvd_transaction_begin(mvd_session* session, mvd_transaction** transaction) {
  return create(transaction,
                [&] { return new mvd_transaction{required(session, "session").session}; });
}

mvd_status mvd_transaction_commit(mvd_transaction* transaction) {
  return guarded([&] {
    mvd_transaction& open = required(transaction, "transaction");
    open.objects.commit(open.link);
  });
}

void mvd_transaction_close(mvd_transaction* transaction) { delete transaction; }

mvd_status mvd_table_publish(mvd_session* session, const char* name, const mvd_table_spec* spec,
                             mvd_rows keys, mvd_type type, const void* values, size_t count,
                             const mvd_publish_options* options) {
  return guarded([&] {
    const Publishing to(session, options);
    mvd::core::publish_values(to.link, object_name(name),
                              read_struct(&required(spec, "spec"), "mvd_table_spec"),
                              {mvd::core::Verb::kSet, CallKeys()(keys), type,
                               static_cast<std::byte*>(const_cast<void*>(values)), count},
                              to.options);
  });
}

mvd_status mvd_convert(mvd_session* session, const char* source, mvd_type type, const char* name,
                       const mvd_publish_options* options) {
  return guarded([&] {
    const Publishing to(session, options);
    mvd::core::convert_table(to.link, {.name = object_name(source)}, type, object_name(name),
                             to.options);
  });
}

mvd_status mvd_list_objects(mvd_session* session, int (*visit)(void*, const mvd_object*),
                            void* context) {
  return guarded([&] {
    Session& own = *required(session, "session").session;
    if (visit == nullptr) fail(MVD_INVALID, "the function is NULL");
    const mvd::core::Json report = own.ask(mvd::core::control::Report()).body;
    std::map<std::string, nlohmann::ordered_json> seen;
    for (const mvd::core::Json& entry : report.at("objects")) {
      const auto job = entry.at("job").get<std::string>();
      if (job.empty() || job == own.launch().job)
        seen[entry.at("name")] = mvd::core::object_report(entry);
    }
    for (const auto& [name, facts] : seen) {
      const auto field = [&facts = facts]<class T>(const char* key, const T& otherwise) {
        return facts.at(key).is_null() ? otherwise : facts.at(key).get<T>();
      };
      const std::string kind = field("kind", std::string());
      const std::string type = field("type", std::string());
      const mvd_object object = {
          name.c_str(),
          kind.c_str(),
          type.c_str(),
          field("rows", std::uint64_t{0}),
          field("cols", std::uint64_t{0}),
          facts.at("bytes"),
          facts.at("job").is_null() ? MVD_LIFETIME_DAEMON : MVD_LIFETIME_JOB};
      if (visit(context, &object) != 0) fail(MVD_CANCELLED, "the call was cancelled");
    }
  });
}

mvd_status mvd_remove(mvd_session* session, const char* name) {
  return guarded([&] {
    required(session, "session").session->ask(mvd::core::control::Remove{object_name(name)});
  });
}
