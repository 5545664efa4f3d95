#pragma once

#include <multiverso/table_interface.h>

#pragma GCC visibility push(default)
namespace multiverso {

template <class T>
class ArrayWorker;
template <class T>
class ArrayServer;

template <class T>
struct ArrayTableOption {
  using WorkerTableType = ArrayWorker<T>;
  using ServerTableType = ArrayServer<T>;

  explicit ArrayTableOption(std::size_t elements) : size(elements) {}

  std::size_t size;
};

namespace detail {

template <class T>
Shape ArrayShape(std::size_t size) {
  return {TypeOf<T>(), true, static_cast<std::int64_t>(size), 1, false};
}

}  // namespace detail

template <class T>
class ArrayWorker : public detail::DenseWorker<T> {
 public:
  explicit ArrayWorker(std::size_t size) : detail::DenseWorker<T>(detail::ArrayShape<T>(size)) {}
  explicit ArrayWorker(const ArrayTableOption<T>& option) : ArrayWorker(option.size) {}
};

template <class T>
class ArrayServer : public ServerTable {
 public:
  explicit ArrayServer(std::size_t size) {
    detail::NewDenseServer(detail::ArrayShape<T>(size), 0, 0);
  }
  explicit ArrayServer(const ArrayTableOption<T>& option) : ArrayServer(option.size) {}
};

}  // namespace multiverso
#pragma GCC visibility pop
