// The exported functions for errors and sessions.
#include <array>

#include "c_api/boundary.h"
#include "cluster/lifecycle.h"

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

mvd_status mvd_remove(mvd_session* session, const char* name) {
  return guarded([&] {
    required(session, "session").session->ask(mvd::core::control::Remove{object_name(name)});
  });
}
