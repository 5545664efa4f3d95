// The bases of the tables. Programs cannot derive tables of their own from them.
#pragma once

#include <multiverso/multiverso.h>
#include <multiverso/updater/updater.h>

// Programs count on getting these along with a table's header.
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#pragma GCC visibility push(default)
namespace multiverso {

using integer_t = std::int32_t;

// It may be deleted at any time, also after MV_ShutDown.
class WorkerTable {
 public:
  WorkerTable(const WorkerTable&) = delete;
  WorkerTable& operator=(const WorkerTable&) = delete;
  virtual ~WorkerTable() = default;

  // For the number that an asynchronous call returned.
  void Wait(int id) { detail::Wait(id); }

 protected:
  WorkerTable() = default;
};

// Making one creates the table, which then lasts until MV_ShutDown.
class ServerTable {
 public:
  virtual ~ServerTable() = default;

 protected:
  ServerTable() = default;
};

namespace detail {

// The calls on a whole array or matrix. An asynchronous Add is done with its input when it returns.
template <class T>
class DenseWorker : public WorkerTable {
 public:
  void Get(T* data, std::size_t size, const GetOption* option = nullptr) {
    detail::Get(table_, All(data, size), option, false);
  }
  void Add(const T* data, std::size_t size, const AddOption* option = nullptr) {
    detail::Add(table_, All(data, size), option, false);
  }
  int GetAsync(T* data, std::size_t size, const GetOption* option = nullptr) {
    return detail::Get(table_, All(data, size), option, true);
  }
  int AddAsync(const T* data, std::size_t size, const AddOption* option = nullptr) {
    return detail::Add(table_, All(data, size), option, true);
  }

 protected:
  explicit DenseWorker(const Shape& shape) : table_(NewDenseWorker(shape)) {}

  const std::shared_ptr<Dense> table_;

 private:
  static Rows All(const T* data, std::size_t size) {
    return {Rows::kAll, const_cast<T*>(data), static_cast<std::int64_t>(size), nullptr, 0, 0};
  }
};

}  // namespace detail
}  // namespace multiverso
#pragma GCC visibility pop
