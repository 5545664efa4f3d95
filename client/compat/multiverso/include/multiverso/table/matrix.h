#pragma once

#include <multiverso/table/matrix_table.h>

#pragma GCC visibility push(default)
namespace multiverso {

template <class T>
class MatrixWorker;
template <class T>
class MatrixServer;

template <class T>
struct MatrixOption {
  using WorkerTableType = MatrixWorker<T>;
  using ServerTableType = MatrixServer<T>;

  MatrixOption(integer_t rows = 0, integer_t cols = 0, bool sparse = false, bool pipeline = false)
      : num_row(rows), num_col(cols), is_sparse(sparse), is_pipeline(pipeline) {}

  integer_t num_row;
  integer_t num_col;
  bool is_sparse;
  bool is_pipeline;  // not needed: give each buffer its own GetOption::worker_id
};

// With `is_sparse`, a Get writes only the rows that have changed since the last Get of them that
// had the same GetOption::worker_id, and an Add of the whole table skips rows of zeros.
template <class T>
class MatrixWorker : public MatrixWorkerTable<T> {
 public:
  MatrixWorker(integer_t num_row, integer_t num_col, bool is_sparse = false)
      : MatrixWorkerTable<T>(num_row, num_col, is_sparse) {}
  explicit MatrixWorker(const MatrixOption<T>& option)
      : MatrixWorker(option.num_row, option.num_col, option.is_sparse) {}
};

template <class T>
class MatrixServer : public MatrixServerTable<T> {
 public:
  MatrixServer(integer_t num_row, integer_t num_col, bool /*is_sparse*/ = false,
               bool /*is_pipeline*/ = false)
      : MatrixServerTable<T>(num_row, num_col) {}
  explicit MatrixServer(const MatrixOption<T>& option)
      : MatrixServer(option.num_row, option.num_col) {}
};

}  // namespace multiverso
#pragma GCC visibility pop
