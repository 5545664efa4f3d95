// The exported functions for tables, their requests and their views.
#include "async_call.h"
#include "c_api/boundary.h"

struct mvd_view {
  std::shared_ptr<const mvd::core::Shard> shard;
  std::byte* values = shard->unlocked_memory(mvd::core::RecordFormat::kValues, {0, 0}).data();
};
struct mvd_request : mvd::client::AsyncCall {
  using AsyncCall::AsyncCall;
};

using namespace mvd::client;
namespace op = mvd::core::op;
using mvd::core::Call;
using mvd::core::Verb;

namespace {

bool is_writable(mvd_access access) {
  if (access != MVD_ACCESS_WRITE && access != MVD_ACCESS_READ) {
    fail(MVD_INVALID, "access {} is neither MVD_ACCESS_WRITE nor MVD_ACCESS_READ", access);
  }
  return access == MVD_ACCESS_WRITE;
}

std::byte* bytes(const void* values) { return static_cast<std::byte*>(const_cast<void*>(values)); }

template <Verb kVerb>
[[gnu::noinline]] mvd_status run_usually(mvd_table* handle, const mvd_rows& rows, mvd_type type,
                                         const void* values, size_t count) {
  return guarded([&] {
    table_of(handle).run(op::Move{{kVerb, CallKeys()(rows), type, bytes(values), count}});
  });
}

template <Verb kVerb>
mvd_status run(mvd_table* handle, const mvd_rows& rows, mvd_type type, const void* values,
               size_t count) {
  const Call call{kVerb, rows, type, bytes(values), count};
  if (handle == nullptr || !handle->short_way.takes(call))
    return run_usually<kVerb>(handle, rows, type, values, count);
  return guarded([&] { handle->short_way.move(call); });
}

template <Verb kVerb>
[[gnu::noinline]] mvd_status run_as_batch(mvd_table* handle, int64_t id, mvd_type type,
                                          const void* values, size_t count) {
  return run_usually<kVerb>(handle, mvd_ids64(&id, 1), type, values, count);
}

template <Verb kVerb>
mvd_status run_row(mvd_table* handle, int64_t id, mvd_type type, const void* values, size_t count) {
  if (handle != nullptr && handle->short_way.takes(kVerb, id, type, bytes(values), count))
      [[likely]]
    return handle->short_way.move(kVerb, id, bytes(values));
  return run_as_batch<kVerb>(handle, id, type, values, count);
}

mvd_status move_state(mvd_table* table, const char* part, const int32_t* worker, Call call) {
  return guarded([&] {
    CallKeys keys;
    call.rows = keys(call.rows);
    const TableHandle& handle = table_of(table);
    handle.run(op::MoveState{call, &required(part, "name of the state"), handle.worker_of(worker)});
  });
}

mvd_status start(mvd_table* handle, const Call& call, mvd_request** request) {
  return create(request, [&] { return new mvd_request(required(handle, "table").table, call); });
}

}  // namespace

mvd_status mvd_ensure(mvd_session* session, const char* name, const mvd_table_spec* spec,
                      mvd_table** table) {
  return create(table, [&] {
    return new mvd_table{
        TableHandle::ensure(required(session, "session").session, object_name(name),
                            read_struct(&required(spec, "spec"), "mvd_table_spec"))};
  });
}

mvd_status mvd_open(mvd_session* session, const char* name, mvd_access access, mvd_table** table) {
  return create(table, [&] {
    return new mvd_table{
        TableHandle::open(required(session, "session").session, object_name(name), access)};
  });
}

int mvd_table_outdated(const mvd_table* table) {
  return table != nullptr && table->table->table().is_outdated() ? 1 : 0;
}

mvd_status mvd_table_reopen(const mvd_table* table, mvd_table** latest) {
  return create(latest, [&] { return new mvd_table{table_of(table).reopen()}; });
}

void mvd_table_close(mvd_table* table) { delete table; }

mvd_status mvd_table_describe(const mvd_table* table, mvd_table_spec* spec) {
  return guarded([&] { write_struct(table_of(table).spec(), spec, "mvd_table_spec"); });
}

mvd_status mvd_near_rows(const mvd_table* table, uint64_t* first, uint64_t* count) {
  return guarded([&] {
    const mvd::core::RowRange near = table_of(table).near_rows();
    required(count, "place for the count");
    required(first, "place for the first row") = near.first;
    *count = near.count;
  });
}

[[gnu::flatten]] mvd_status mvd_get(mvd_table* table, mvd_rows rows, mvd_type type, void* values,
                                    size_t count) {
  return run<Verb::kGet>(table, rows, type, values, count);
}

[[gnu::flatten]] mvd_status mvd_set(mvd_table* table, mvd_rows rows, mvd_type type,
                                    const void* values, size_t count) {
  return run<Verb::kSet>(table, rows, type, values, count);
}

[[gnu::flatten]] mvd_status mvd_add(mvd_table* table, mvd_rows rows, mvd_type type,
                                    const void* values, size_t count) {
  return run<Verb::kAdd>(table, rows, type, values, count);
}

[[gnu::flatten]] mvd_status mvd_get_row(mvd_table* table, int64_t id, mvd_type type, void* values,
                                        size_t count) {
  return run_row<Verb::kGet>(table, id, type, values, count);
}

[[gnu::flatten]] mvd_status mvd_set_row(mvd_table* table, int64_t id, mvd_type type,
                                        const void* values, size_t count) {
  return run_row<Verb::kSet>(table, id, type, values, count);
}

[[gnu::flatten]] mvd_status mvd_add_row(mvd_table* table, int64_t id, mvd_type type,
                                        const void* values, size_t count) {
  return run_row<Verb::kAdd>(table, id, type, values, count);
}

mvd_status mvd_step(mvd_table* table, mvd_rows rows, mvd_type type, const void* gradients,
                    size_t count, const mvd_step_options* options) {
  return guarded([&] {
    const TableHandle& handle = table_of(table);
    handle.run(op::Step{{Verb::kAdd, CallKeys()(rows), type, bytes(gradients), count},
                        handle.method_of(step_options(options))});
  });
}

mvd_status mvd_get_state(mvd_table* table, const char* part, const int32_t* worker, mvd_rows rows,
                         mvd_type type, void* values, size_t count) {
  return move_state(table, part, worker, {Verb::kGet, rows, type, bytes(values), count});
}

mvd_status mvd_set_state(mvd_table* table, const char* part, const int32_t* worker, mvd_rows rows,
                         mvd_type type, const void* values, size_t count) {
  return move_state(table, part, worker, {Verb::kSet, rows, type, bytes(values), count});
}

mvd_status mvd_reset_state(mvd_table* table, mvd_rows rows) {
  return guarded([&] { table_of(table).run(op::ResetState{CallKeys()(rows)}); });
}

mvd_status mvd_pool(mvd_table* table, const mvd_bags* bags, mvd_type type, void* pooled,
                    size_t count) {
  return guarded([&] {
    const TableHandle& handle = table_of(table);
    const Call buffer{Verb::kGet, {}, type, bytes(pooled), count};
    handle.run(
        op::Pool{checked_bags(handle.table(), CallKeys()(handle.table(), bags_of(bags)), buffer),
                 buffer.values});
  });
}

mvd_status mvd_pool_step(mvd_table* table, const mvd_bags* bags, mvd_type type,
                         const void* gradients, size_t count, const mvd_step_options* options) {
  return guarded([&] {
    const TableHandle& handle = table_of(table);
    const mvd::core::Method method = handle.method_of(step_options(options));
    const Call buffer{Verb::kAdd, {}, type, bytes(gradients), count};
    handle.run(op::PoolStep{
        checked_bags(handle.table(), CallKeys()(handle.table(), bags_of(bags)), buffer),
        buffer.values, method});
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

void* mvd_view_data(const mvd_view* view) { return view != nullptr ? view->values : nullptr; }

size_t mvd_view_stride(const mvd_view* view) {
  return view != nullptr ? view->shard->spec().cols : 0;
}
