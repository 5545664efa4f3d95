#pragma once

#include <multiverso/table_interface.h>

#pragma GCC visibility push(default)
namespace multiverso {

template <class T>
class MatrixWorkerTable;
template <class T>
class MatrixServerTable;

template <class T>
struct MatrixTableOption {
  using WorkerTableType = MatrixWorkerTable<T>;
  using ServerTableType = MatrixServerTable<T>;

  MatrixTableOption(integer_t rows, integer_t cols) : num_row(rows), num_col(cols) {}

  integer_t num_row;
  integer_t num_col;
};

// Each call is for the whole table, for one row, for rows in one buffer, or for rows that each have
// a buffer of `size` elements.
template <class T>
class MatrixWorkerTable : public detail::DenseWorker<T> {
 public:
  MatrixWorkerTable(integer_t num_row, integer_t num_col)
      : MatrixWorkerTable(num_row, num_col, false) {}
  explicit MatrixWorkerTable(const MatrixTableOption<T>& option)
      : MatrixWorkerTable(option.num_row, option.num_col) {}

  using detail::DenseWorker<T>::Get;
  using detail::DenseWorker<T>::Add;
  using detail::DenseWorker<T>::GetAsync;
  using detail::DenseWorker<T>::AddAsync;

  void Get(integer_t row_id, T* data, std::size_t size, const GetOption* option = nullptr) {
    detail::Get(this->table_, Packed(data, size, &row_id, 1), option, false);
  }
  void Add(integer_t row_id, const T* data, std::size_t size, const AddOption* option = nullptr) {
    detail::Add(this->table_, Packed(data, size, &row_id, 1), option, false);
  }
  int GetAsync(integer_t row_id, T* data, std::size_t size, const GetOption* option = nullptr) {
    return detail::Get(this->table_, Packed(data, size, &row_id, 1), option, true);
  }
  int AddAsync(integer_t row_id, const T* data, std::size_t size,
               const AddOption* option = nullptr) {
    return detail::Add(this->table_, Packed(data, size, &row_id, 1), option, true);
  }

  void Get(T* data, std::size_t size, const integer_t* row_ids, int row_ids_n,
           const GetOption* option = nullptr) {
    detail::Get(this->table_, Packed(data, size, row_ids, row_ids_n), option, false);
  }
  void Add(const T* data, std::size_t size, const integer_t* row_ids, int row_ids_n,
           const AddOption* option = nullptr) {
    detail::Add(this->table_, Packed(data, size, row_ids, row_ids_n), option, false);
  }
  int GetAsync(T* data, std::size_t size, const integer_t* row_ids, int row_ids_n,
               const GetOption* option = nullptr) {
    return detail::Get(this->table_, Packed(data, size, row_ids, row_ids_n), option, true);
  }
  int AddAsync(const T* data, std::size_t size, const integer_t* row_ids, int row_ids_n,
               const AddOption* option = nullptr) {
    return detail::Add(this->table_, Packed(data, size, row_ids, row_ids_n), option, true);
  }

  void Get(const std::vector<integer_t>& row_ids, const std::vector<T*>& rows, std::size_t size,
           const GetOption* option = nullptr) {
    detail::Get(this->table_, Scattered(row_ids, rows, size), option, false);
  }
  void Add(const std::vector<integer_t>& row_ids, const std::vector<T*>& rows, std::size_t size,
           const AddOption* option = nullptr) {
    detail::Add(this->table_, Scattered(row_ids, rows, size), option, false);
  }
  int GetAsync(const std::vector<integer_t>& row_ids, const std::vector<T*>& rows, std::size_t size,
               const GetOption* option = nullptr) {
    return detail::Get(this->table_, Scattered(row_ids, rows, size), option, true);
  }
  int AddAsync(const std::vector<integer_t>& row_ids, const std::vector<T*>& rows, std::size_t size,
               const AddOption* option = nullptr) {
    return detail::Add(this->table_, Scattered(row_ids, rows, size), option, true);
  }

 protected:
  MatrixWorkerTable(integer_t num_row, integer_t num_col, bool is_sparse)
      : detail::DenseWorker<T>({detail::TypeOf<T>(), false, num_row, num_col, is_sparse}) {}

 private:
  static detail::Rows Packed(const T* data, std::size_t size, const integer_t* ids, int count) {
    return {detail::Rows::kPacked,
            const_cast<T*>(data),
            static_cast<std::int64_t>(size),
            ids,
            count,
            0};
  }
  static detail::Rows Scattered(const std::vector<integer_t>& ids, const std::vector<T*>& rows,
                                std::size_t size) {
    return {detail::Rows::kScattered,
            const_cast<T**>(rows.data()),
            static_cast<std::int64_t>(size),
            ids.data(),
            static_cast<std::int64_t>(ids.size()),
            static_cast<std::int64_t>(rows.size())};
  }
};

template <class T>
class MatrixServerTable : public ServerTable {
 public:
  // The elements start uniformly random in the range, if there is one.
  MatrixServerTable(integer_t num_row, integer_t num_col, float min_value = 0,
                    float max_value = 0) {
    detail::NewDenseServer({detail::TypeOf<T>(), false, num_row, num_col, false}, min_value,
                           max_value);
  }
  explicit MatrixServerTable(const MatrixTableOption<T>& option)
      : MatrixServerTable(option.num_row, option.num_col) {}
};

}  // namespace multiverso
#pragma GCC visibility pop
