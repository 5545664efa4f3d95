// What Multiverso's class templates call in the library. Programs do not use it themselves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#pragma GCC visibility push(default)
namespace multiverso {

class AddOption;
class GetOption;

namespace detail {

enum class Type : int { kInt8, kInt32, kInt64, kFloat, kDouble };

template <class T>
constexpr Type TypeOf() {
  static_assert(
      std::is_arithmetic<T>::value && (sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8),
      "elements are numbers of 1, 4 or 8 bytes");
  return std::is_floating_point<T>::value ? (sizeof(T) == 4 ? Type::kFloat : Type::kDouble)
         : sizeof(T) == 1                 ? Type::kInt8
                                          : (sizeof(T) == 4 ? Type::kInt32 : Type::kInt64);
}

void Aggregate(Type type, void* data, int size);

struct Shape {
  Type type;
  bool is_array;
  std::int64_t rows;
  std::int64_t cols;
  bool is_sparse;
};

// The rows of a call, and where the caller has them.
struct Rows {
  enum Form : int { kAll, kPacked, kScattered };
  Form form;
  void* data;         // the elements; if scattered, a pointer for each row
  std::int64_t size;  // how many elements; if scattered, in each row
  const std::int32_t* ids;
  std::int64_t id_count;
  std::int64_t pointer_count;
};

// The n-th worker table of a process belongs to the n-th server table. With `low` equal to `high`,
// that is the initial value. The calls that take `async` return a number for Wait.
class Dense;
void NewDenseServer(const Shape& shape, double low, double high);
std::shared_ptr<Dense> NewDenseWorker(const Shape& shape);
int Get(const std::shared_ptr<Dense>& table, const Rows& rows, const GetOption* option, bool async);
int Add(const std::shared_ptr<Dense>& table, const Rows& rows, const AddOption* option, bool async);
void Wait(int number);

class Sums;
void NewSumsServer();
std::shared_ptr<Sums> NewSumsWorker(Type type);
void Get(Sums& table, const std::uint64_t* keys, std::size_t count, void* values);
void Add(Sums& table, const std::uint64_t* keys, std::size_t count, const void* values,
         std::size_t value_count);

}  // namespace detail
}  // namespace multiverso
#pragma GCC visibility pop
