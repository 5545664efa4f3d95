#include <multiverso/c_api.h>
#include <multiverso/multiverso.h>

#include "dense.h"
#include "errors.h"
#include "handles.h"

namespace {

using multiverso::AddOption;
using multiverso::detail::as_handle;
using multiverso::detail::Dense;
using multiverso::detail::Handle;
using multiverso::detail::or_exit;
using multiverso::detail::refuse;
using multiverso::detail::Rows;
using multiverso::detail::World;

constexpr bool kBlocking = false;
constexpr bool kAsync = true;

void create(const char* call, TableHandler* out, bool is_array, int rows, int cols) {
  or_exit(call, [&] {
    World& world = World::current();
    if (out == nullptr) refuse("the place for the table handle is NULL");
    const multiverso::detail::Shape shape{multiverso::detail::Type::kFloat, is_array, rows, cols,
                                          false};
    if (world.servers().own_id >= 0) create_dense(shape, 0, 0);
    *out = world.workers().own_id >= 0 ? &new_handle(std::make_shared<Dense>(shape)) : nullptr;
    world.barrier();
  });
}

Dense& table_of(TableHandler handler) {
  World& world = World::current();
  if (handler == nullptr)
    refuse("the table handle is NULL{}",
           world.workers().own_id < 0 ? ", since this process is no worker" : "");
  Handle* const handle = as_handle(handler);
  Dense* const table = handle != nullptr ? handle->dense.load() : nullptr;
  if (table == nullptr) refuse("the table handle is not from a table made since MV_Init");
  if (mvd_table* const direct = table->direct(); direct != handle->direct) handle->direct = direct;
  return *table;
}

Rows all(float* data, int size) { return {Rows::kAll, data, size, nullptr, 0, 0}; }
Rows some(float* data, int size, const int* ids, int count) {
  return {Rows::kPacked, data, size, ids, count, 0};
}

void get(const char* call, TableHandler handler, const Rows& rows) {
  or_exit(call, [&] { table_of(handler).get(rows, nullptr, kBlocking); });
}

void add(const char* call, TableHandler handler, const Rows& rows, bool async,
         const AddOption& option = {}) {
  or_exit(call, [&] { table_of(handler).add(rows, &option, async); });
}

[[noreturn, gnu::cold, gnu::noinline]] void exit_for_last_error(const char* call) {
  or_exit(call, [] { refuse("{}", mvd_last_error()); });
  std::abort();
}

// Calls for a few rows are so short that checking them twice would halve their rate. These two
// return false if nothing was done, and the long way must do it or say what is wrong.
bool batch_went_directly(const char* call, const auto& verb, TableHandler handler, float* data,
                         int size, const int* ids, int count) {
  const Handle* const handle = as_handle(handler);
  mvd_table* const table = handle != nullptr ? handle->direct.load() : nullptr;
  if (table == nullptr) return false;
  const mvd_status status =
      verb(table, mvd::Rows(std::span(ids, count)).handle(), MVD_F32, data, size);
  if (status != MVD_OK && status != MVD_INVALID) exit_for_last_error(call);
  return status == MVD_OK;
}

// It asks only for what must succeed, so that no argument has to be kept for the long way.
[[gnu::always_inline]] inline bool row_went_directly(const char* call, const auto& verb,
                                                     TableHandler handler, float* data, int size,
                                                     const int* ids, int count) {
  const Handle* const handle = as_handle(handler);
  if (count != 1 || handle == nullptr || ids == nullptr || data == nullptr) return false;
  mvd_table* const table = handle->direct.load();
  if (table == nullptr || size != handle->cols || static_cast<unsigned>(*ids) >= handle->rows)
    return false;
  if (verb(table, *ids, MVD_F32, data, size) != MVD_OK) exit_for_last_error(call);
  return true;
}

// Their parameters are in the order of the exported functions', which then move no register.
[[gnu::noinline]] void get_rows(TableHandler handler, float* data, int size, const int* ids,
                                int count, const char* call) {
  if (!batch_went_directly(call, mvd_get, handler, data, size, ids, count))
    get(call, handler, some(data, size, ids, count));
}

template <bool kIsAsync>
[[gnu::noinline]] void add_rows(TableHandler handler, float* data, int size, const int* ids,
                                int count, const char* call) {
  if (!batch_went_directly(call, mvd_add, handler, data, size, ids, count))
    add(call, handler, some(data, size, ids, count), kIsAsync);
}

AddOption option_of(float learning_rate, float momentum, float rho, float lambda) {
  AddOption option;
  option.set_learning_rate(learning_rate);
  option.set_momentum(momentum);
  option.set_rho(rho);
  option.set_lambda(lambda);
  return option;
}

}  // namespace

void MV_Init(int* argc, char* argv[]) { multiverso::MV_Init(argc, argv); }
void MV_ShutDown() { multiverso::MV_ShutDown(); }
void MV_Barrier() { multiverso::MV_Barrier(); }
int MV_NumWorkers() { return multiverso::MV_NumWorkers(); }
int MV_WorkerId() { return multiverso::MV_WorkerId(); }
int MV_ServerId() { return multiverso::MV_ServerId(); }

void MV_NewArrayTable(int size, TableHandler* out) { create(__func__, out, true, size, 1); }

void MV_GetArrayTable(TableHandler handler, float* data, int size) {
  get(__func__, handler, all(data, size));
}

void MV_AddArrayTable(TableHandler handler, float* data, int size) {
  add(__func__, handler, all(data, size), kBlocking);
}

void MV_AddAsyncArrayTable(TableHandler handler, float* data, int size) {
  add(__func__, handler, all(data, size), kAsync);
}

void MV_AddArrayTableOption(TableHandler handler, float* data, int size, float lr, float mom,
                            float rho, float lambda) {
  add(__func__, handler, all(data, size), kBlocking, option_of(lr, mom, rho, lambda));
}

void MV_AddAsyncArrayTableOption(TableHandler handler, float* data, int size, float lr, float mom,
                                 float rho, float lambda) {
  add(__func__, handler, all(data, size), kAsync, option_of(lr, mom, rho, lambda));
}

void MV_NewMatrixTable(int num_row, int num_col, TableHandler* out) {
  create(__func__, out, false, num_row, num_col);
}

void MV_GetMatrixTableAll(TableHandler handler, float* data, int size) {
  get(__func__, handler, all(data, size));
}

void MV_AddMatrixTableAll(TableHandler handler, float* data, int size) {
  add(__func__, handler, all(data, size), kBlocking);
}

void MV_AddAsyncMatrixTableAll(TableHandler handler, float* data, int size) {
  add(__func__, handler, all(data, size), kAsync);
}

void MV_GetMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n) {
  if (!row_went_directly(__func__, mvd_get_row, handler, data, size, row_ids, row_ids_n))
    get_rows(handler, data, size, row_ids, row_ids_n, __func__);
}

void MV_AddMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n) {
  if (!row_went_directly(__func__, mvd_add_row, handler, data, size, row_ids, row_ids_n))
    add_rows<kBlocking>(handler, data, size, row_ids, row_ids_n, __func__);
}

void MV_AddAsyncMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                                  int row_ids_n) {
  if (!row_went_directly(__func__, mvd_add_row, handler, data, size, row_ids, row_ids_n))
    add_rows<kAsync>(handler, data, size, row_ids, row_ids_n, __func__);
}
