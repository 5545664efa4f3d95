#include <multiverso/c_api.h>
#include <multiverso/multiverso.h>

#include "dense.h"
#include "errors.h"

namespace {

using multiverso::AddOption;
using multiverso::detail::Dense;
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
    const auto worker = world.workers().own_id >= 0 ? std::make_shared<Dense>(shape) : nullptr;
    world.keep(worker);
    *out = worker.get();
    world.barrier();
  });
}

Dense& table_of(TableHandler handler) {
  World& world = World::current();
  if (handler == nullptr)
    refuse("the table handle is NULL{}",
           world.workers().own_id < 0 ? ", since this process is no worker" : "");
  if (!world.keeps(handler)) refuse("the table handle is not from a table made since MV_Init");
  return *static_cast<Dense*>(handler);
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
  get(__func__, handler, some(data, size, row_ids, row_ids_n));
}

void MV_AddMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n) {
  add(__func__, handler, some(data, size, row_ids, row_ids_n), kBlocking);
}

void MV_AddAsyncMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                                  int row_ids_n) {
  add(__func__, handler, some(data, size, row_ids, row_ids_n), kAsync);
}
