// The exported functions: they check pointers, and turn exceptions into statuses.
#include <mvd/mvd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "group.h"
#include "request.h"
#include "session.h"
#include "table.h"

struct mvd_session {
  std::shared_ptr<mvd::client::Session> session;
};
struct mvd_table {
  std::shared_ptr<const mvd::client::Table> table;
};
struct mvd_view {
  std::shared_ptr<const mvd::core::Shard> shard;
};
struct mvd_group : mvd::client::Group {
  using Group::Group;
};
struct mvd_request : mvd::client::Request {
  using Request::Request;
};

namespace {

using mvd::client::Session;
using mvd::client::Table;
using mvd::core::Call;
using mvd::core::fail;
using mvd::core::Verb;

// Not a string, so that reporting "out of memory" needs none.
thread_local std::array<char, 1024> last_error;

[[gnu::cold]] mvd_status record(const std::exception& error) {
  std::strncpy(last_error.data(), error.what(), last_error.size() - 1);
  return mvd::core::status_of(error);
}

template <class Action>
mvd_status guarded(const Action& action) {
  try {
    action();
    return MVD_OK;
  } catch (const std::exception& error) {
    return record(error);
  }
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) fail(MVD_INVALID, "the {} is NULL", what);
  return *pointer;
}

// Stores what `make` returns in *out, which is checked first so that a bad call does nothing.
template <class Handle, class Make>
mvd_status create(Handle** out, const Make& make) {
  return guarded([&] {
    Handle*& place = required(out, "place for the new handle");
    place = make();
  });
}

// How many bytes of the caller's struct we know too. An older header's is shorter than ours.
template <class Struct>
std::size_t common_bytes(const Struct& given, const char* what) {
  constexpr std::size_t kLargest = 4096;
  if (given.size <= sizeof(void*) || given.size > kLargest) {
    fail(MVD_INVALID, "the size field of {} is {}; set it to sizeof({})", what, given.size, what);
  }
  return std::min<std::size_t>(given.size, sizeof(Struct));
}

// A struct from a newer header is fine as long as it asks for nothing that we do not know.
template <class Struct>
Struct read_struct(const Struct* given, const char* what) {
  Struct known{};
  if (given == nullptr) return known;
  const std::size_t common = common_bytes(*given, what);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + common, bytes + given->size, [](char byte) { return byte != 0; })) {
    fail(MVD_INVALID, "{} has a field set that libmvd {} does not know", what, MVD_VERSION);
  }
  std::memcpy(&known, given, common);
  return known;
}

template <class Struct>
void write_struct(Struct value, Struct* out, const char* what) {
  const std::size_t common = common_bytes(required(out, what), what);
  value.size = out->size;
  std::memset(out, 0, value.size);
  std::memcpy(out, &value, common);
}

std::string table_name(const char* name) {
  const std::string_view text = &required(name, "table name");
  mvd::core::check_name("table name", text);
  return std::string(text);
}

bool is_writable(mvd_access access) {
  if (access != MVD_ACCESS_WRITE && access != MVD_ACCESS_READ) {
    fail(MVD_INVALID, "access {} is neither MVD_ACCESS_WRITE nor MVD_ACCESS_READ", access);
  }
  return access == MVD_ACCESS_WRITE;
}

double checked_timeout(double seconds) {
  if (std::isnan(seconds)) fail(MVD_INVALID, "the timeout is not a number");
  return std::max(seconds, 0.0);
}

std::byte* bytes(const void* values) { return static_cast<std::byte*>(const_cast<void*>(values)); }

[[gnu::always_inline]] inline mvd_status run(mvd_table* handle, const Call& call) {
  return guarded([&] {
    const Table& table = *required(handle, "table").table;
    table.check(call);
    table.run(call);
  });
}

const Table& table_of(const mvd_table* handle) { return *required(handle, "table").table; }

mvd_step_options step_options(const mvd_step_options* options) {
  return read_struct(options, "mvd_step_options");
}

mvd_bags bags_of(const mvd_bags* bags) {
  return read_struct(&required(bags, "pointer to the bags"), "mvd_bags");
}

mvd_status start(mvd_table* handle, const Call& call, mvd_request** request) {
  return create(request, [&] { return new mvd_request(required(handle, "table").table, call); });
}

}  // namespace

const char* mvd_last_error() { return last_error.data(); }
const char* mvd_version() { return MVD_VERSION; }

mvd_status mvd_connect(const mvd_connect_options* options, mvd_session** session) {
  return create(session, [&] {
    return new mvd_session{std::make_shared<Session>(read_struct(options, "mvd_connect_options"))};
  });
}

void mvd_session_close(mvd_session* session) { delete session; }

void mvd_session_cancel(mvd_session* session) {
  if (session != nullptr) session->session->set_cancelled(true);
}

void mvd_session_resume(mvd_session* session) {
  if (session != nullptr) session->session->set_cancelled(false);
}

mvd_status mvd_join(mvd_session* session, const mvd_join_options* options, mvd_group** group) {
  return create(group, [&] {
    const mvd_join_options chosen = read_struct(options, "mvd_join_options");
    return new mvd_group(required(session, "session").session, chosen.rank, chosen.ranks);
  });
}

void mvd_group_close(mvd_group* group) { delete group; }

void mvd_group_abandon(mvd_group* group) {
  if (group != nullptr) group->mark_failed();
  delete group;
}

int32_t mvd_group_rank(const mvd_group* group) {
  return group != nullptr ? group->member().rank() : -1;
}

int32_t mvd_group_size(const mvd_group* group) {
  return group != nullptr ? group->member().ranks() : 0;
}

uint64_t mvd_group_id(const mvd_group* group) {
  return group != nullptr ? group->member().group() : 0;
}

mvd_status mvd_barrier(mvd_group* group, double timeout) {
  return guarded([&] { required(group, "group").barrier(checked_timeout(timeout)); });
}

mvd_status mvd_tick(mvd_group* group, int32_t clock) {
  return guarded([&] { required(group, "group").tick(clock); });
}

mvd_status mvd_await(mvd_group* group, int32_t clock, int64_t staleness, double timeout) {
  return guarded(
      [&] { required(group, "group").await(clock, staleness, checked_timeout(timeout)); });
}

mvd_status mvd_retire(mvd_group* group, int32_t clock) {
  return guarded([&] { required(group, "group").retire(clock); });
}

mvd_status mvd_ticks(const mvd_group* group, int32_t clock, int32_t rank, uint64_t* ticks) {
  return guarded([&] {
    required(ticks, "place for the ticks") = required(group, "group").member().ticks(clock, rank);
  });
}

mvd_status mvd_ensure(mvd_session* session, const char* name, const mvd_table_spec* spec,
                      mvd_table** table) {
  return create(table, [&] {
    return new mvd_table{Table::ensure(required(session, "session").session, table_name(name),
                                       read_struct(&required(spec, "spec"), "mvd_table_spec"))};
  });
}

mvd_status mvd_open(mvd_session* session, const char* name, mvd_access access, mvd_table** table) {
  return create(table, [&] {
    return new mvd_table{
        Table::open(required(session, "session").session, table_name(name), is_writable(access))};
  });
}

mvd_status mvd_remove(mvd_session* session, const char* name) {
  return guarded([&] {
    required(session, "session").session->ask({{"op", "remove"}, {"name", table_name(name)}});
  });
}

void mvd_table_close(mvd_table* table) { delete table; }

mvd_status mvd_table_describe(const mvd_table* table, mvd_table_spec* spec) {
  return guarded([&] { write_struct(table_of(table).spec(), spec, "mvd_table_spec"); });
}

mvd_status mvd_get(mvd_table* table, mvd_rows rows, mvd_type type, void* values, size_t count) {
  return run(table, {Verb::kGet, rows, type, bytes(values), count});
}

mvd_status mvd_set(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                   size_t count) {
  return run(table, {Verb::kSet, rows, type, bytes(values), count});
}

mvd_status mvd_add(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                   size_t count) {
  return run(table, {Verb::kAdd, rows, type, bytes(values), count});
}

mvd_status mvd_find(mvd_table* table, mvd_rows keys, mvd_type type, void* values, size_t count,
                    uint8_t* found, size_t found_count) {
  return guarded([&] {
    table_of(table).find({Verb::kGet, keys, type, bytes(values), count, found}, found_count);
  });
}

mvd_status mvd_erase(mvd_table* table, mvd_rows keys, uint64_t* erased) {
  return guarded([&] {
    const std::uint64_t count = table_of(table).erase(keys);
    if (erased != nullptr) *erased = count;
  });
}

mvd_status mvd_count_keys(mvd_table* table, uint64_t* count) {
  return guarded([&] { required(count, "place for the count") = table_of(table).count_keys(); });
}

mvd_status mvd_list_keys(mvd_table* table, uint64_t* keys, size_t room, uint64_t* count) {
  return guarded([&] {
    if (room > 0) required(keys, "place for the keys");
    required(count, "place for the count") = table_of(table).list_keys({keys, room});
  });
}

mvd_status mvd_step(mvd_table* table, mvd_rows rows, mvd_type type, const void* gradients,
                    size_t count, const mvd_step_options* options) {
  return guarded([&] {
    const Call call{Verb::kAdd, rows, type, bytes(gradients), count};
    table_of(table).step(call, table_of(table).check_step(call, step_options(options)));
  });
}

mvd_status mvd_get_state(mvd_table* table, const char* part, const int32_t* worker, mvd_rows rows,
                         mvd_type type, void* values, size_t count) {
  return guarded([&] {
    table_of(table).get_state(&required(part, "name of the state"), worker,
                              {Verb::kGet, rows, type, bytes(values), count});
  });
}

mvd_status mvd_pool(mvd_table* table, const mvd_bags* bags, mvd_type type, void* pooled,
                    size_t count) {
  return guarded([&] {
    table_of(table).pool(bags_of(bags), {Verb::kGet, {}, type, bytes(pooled), count});
  });
}

mvd_status mvd_pool_step(mvd_table* table, const mvd_bags* bags, mvd_type type,
                         const void* gradients, size_t count, const mvd_step_options* options) {
  return guarded([&] {
    table_of(table).pool_step(bags_of(bags), {Verb::kAdd, {}, type, bytes(gradients), count},
                              step_options(options));
  });
}

mvd_status mvd_get_async(mvd_table* table, mvd_rows rows, mvd_type type, void* values, size_t count,
                         mvd_request** request) {
  return start(table, {Verb::kGet, rows, type, bytes(values), count}, request);
}

mvd_status mvd_set_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                         size_t count, mvd_request** request) {
  return start(table, {Verb::kSet, rows, type, bytes(values), count}, request);
}

mvd_status mvd_add_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* values,
                         size_t count, mvd_request** request) {
  return start(table, {Verb::kAdd, rows, type, bytes(values), count}, request);
}

mvd_status mvd_step_async(mvd_table* table, mvd_rows rows, mvd_type type, const void* gradients,
                          size_t count, const mvd_step_options* options, mvd_request** request) {
  return create(request, [&] {
    return new mvd_request(required(table, "table").table,
                           {Verb::kAdd, rows, type, bytes(gradients), count},
                           step_options(options));
  });
}

mvd_status mvd_request_wait(mvd_request* request, double timeout, int* finished) {
  return guarded([&] {
    int ignored = 0;
    if (checked_timeout(timeout) == MVD_FOREVER && finished == nullptr) finished = &ignored;
    int& done = required(finished, "place for `finished`");
    done = 1;  // also when the call has failed
    done = required(request, "request").wait(timeout) ? 1 : 0;
  });
}

void mvd_request_close(mvd_request* request) { delete request; }

mvd_status mvd_view_open(mvd_table* table, mvd_access access, mvd_view** view) {
  return create(view, [&] { return new mvd_view{table_of(table).view(is_writable(access))}; });
}

void mvd_view_close(mvd_view* view) { delete view; }

void* mvd_view_data(const mvd_view* view) {
  return view != nullptr ? view->shard->stripes().data : nullptr;
}

size_t mvd_view_stride(const mvd_view* view) {
  return view != nullptr ? view->shard->spec().cols : 0;
}
