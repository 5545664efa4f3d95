#include <multiverso/c_api.h>

#include <mvd/mvd.hpp>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <span>
#include <string>

namespace {

// Multiverso has one world per process, so here alone there is a global one.
class World {
 public:
  [[nodiscard]] const mvd::Group& group() const { return group_; }

  mvd::Table* create(mvd::TableSpec spec) {
    spec.lifetime = mvd::Lifetime::job;
    tables_.push_back(session_.ensure(name_of(tables_.size()), spec));
    group_.barrier();
    return &tables_.back();
  }

  void finish() const {
    group_.barrier();
    if (group_.rank() != 0) return;
    for (std::size_t number = 0; number < tables_.size(); ++number)
      session_.remove(name_of(number));
  }

 private:
  [[nodiscard]] std::string name_of(std::size_t number) const {
    return "multiverso." + std::to_string(group_.id()) + "." + std::to_string(number);
  }

  mvd::Session session_ = mvd::connect();
  mvd::Group group_ = session_.join();
  std::deque<mvd::Table> tables_;
};

// Never destroyed at exit: a rank that fails must look dead to the others, not as if it had left.
World* current = nullptr;

World& world() {
  if (current == nullptr) throw std::logic_error("MV_Init has not been called");
  return *current;
}

template <class Action>
auto or_exit(const char* call, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "[FATAL] %s: %s\n", call, error.what());
    std::exit(1);
  }
}

std::size_t count(int value, const char* what) {
  if (value < 0) throw std::invalid_argument(what + (" is negative: " + std::to_string(value)));
  return static_cast<std::size_t>(value);
}

const mvd::Table& table(TableHandler handler) {
  world();  // after ShutDown the handle dangles
  if (handler == nullptr) throw std::invalid_argument("the table handle is NULL");
  return *static_cast<const mvd::Table*>(handler);
}

void create(TableHandler* out, const mvd::TableSpec& spec) {
  if (out == nullptr) throw std::invalid_argument("the place for the table handle is NULL");
  *out = world().create(spec);
}

std::span<float> values(float* data, int size) { return {data, count(size, "the size")}; }

mvd::Rows rows(const int* ids, int n) { return mvd::Rows(mvd_ids32(ids, count(n, "row_ids_n"))); }

void get_all(const char* call, TableHandler handler, float* data, int size) {
  or_exit(call, [&] { table(handler).get(values(data, size)); });
}

// An asynchronous Add would have to copy its input, and applying it costs no more than that.
void add_all(const char* call, TableHandler handler, float* data, int size) {
  or_exit(call, [&] { table(handler).add(values(data, size)); });
}

void add_rows(const char* call, TableHandler handler, float* data, int size, const int* ids,
              int n) {
  or_exit(call, [&] { table(handler).add(rows(ids, n), values(data, size)); });
}

}  // namespace

void MV_Init(int* /*argc*/, char* /*argv*/[]) {
  or_exit(__func__, [] {
    if (current != nullptr)
      throw std::logic_error("it was called before, with no MV_ShutDown since");
    current = new World;
  });
}

void MV_ShutDown() {
  or_exit(__func__, [] {
    world().finish();
    delete current;
    current = nullptr;
  });
}

void MV_Barrier() {
  or_exit(__func__, [] { world().group().barrier(); });
}

int MV_NumWorkers() {
  return or_exit(__func__, [] { return world().group().size(); });
}

int MV_WorkerId() {
  return or_exit(__func__, [] { return world().group().rank(); });
}

int MV_ServerId() {
  return or_exit(__func__, [] { return world().group().rank(); });
}

void MV_NewArrayTable(int size, TableHandler* out) {
  or_exit(__func__,
          [&] { create(out, {.kind = mvd::Kind::array, .rows = count(size, "the size")}); });
}

void MV_GetArrayTable(TableHandler handler, float* data, int size) {
  get_all(__func__, handler, data, size);
}

void MV_AddArrayTable(TableHandler handler, float* data, int size) {
  add_all(__func__, handler, data, size);
}

void MV_AddAsyncArrayTable(TableHandler handler, float* data, int size) {
  add_all(__func__, handler, data, size);
}

void MV_NewMatrixTable(int num_row, int num_col, TableHandler* out) {
  or_exit(__func__, [&] {
    create(out, {.rows = count(num_row, "num_row"), .cols = count(num_col, "num_col")});
  });
}

void MV_GetMatrixTableAll(TableHandler handler, float* data, int size) {
  get_all(__func__, handler, data, size);
}

void MV_AddMatrixTableAll(TableHandler handler, float* data, int size) {
  add_all(__func__, handler, data, size);
}

void MV_AddAsyncMatrixTableAll(TableHandler handler, float* data, int size) {
  add_all(__func__, handler, data, size);
}

void MV_GetMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n) {
  or_exit(__func__, [&] { table(handler).get(rows(row_ids, row_ids_n), values(data, size)); });
}

void MV_AddMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n) {
  add_rows(__func__, handler, data, size, row_ids, row_ids_n);
}

void MV_AddAsyncMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                                  int row_ids_n) {
  add_rows(__func__, handler, data, size, row_ids, row_ids_n);
}
