#pragma once

#include <multiverso/table_interface.h>

#pragma GCC visibility push(default)
namespace multiverso {

template <class Key, class Value>
class KVWorkerTable;
template <class Key, class Value>
class KVServerTable;

template <class Key, class Value>
struct KVTableOption {
  using WorkerTableType = KVWorkerTable<Key, Value>;
  using ServerTableType = KVServerTable<Key, Value>;
};

// A sum for each key, which starts at zero. Add changes the shared sum, and Get copies it into
// raw().
template <class Key, class Value>
class KVWorkerTable : public WorkerTable {
 public:
  static_assert(std::is_integral<Key>::value || std::is_enum<Key>::value, "keys are integers");

  explicit KVWorkerTable(const KVTableOption<Key, Value>& /*option*/ = {})
      : table_(detail::NewSumsWorker(detail::TypeOf<Value>())) {}

  void Get(Key key) { Get(std::vector<Key>(1, key)); }
  void Get(const std::vector<Key>& keys) {
    std::vector<Value> values(keys.size());
    detail::Get(*table_, Widened(keys).data(), keys.size(), values.data());
    for (std::size_t i = 0; i < keys.size(); ++i) raw_[keys[i]] = values[i];
  }

  void Add(Key key, Value value) { Add(std::vector<Key>(1, key), std::vector<Value>(1, value)); }
  void Add(const std::vector<Key>& keys, const std::vector<Value>& values) {
    detail::Add(*table_, Widened(keys).data(), keys.size(), values.data(), values.size());
  }

  std::unordered_map<Key, Value>& raw() { return raw_; }

 private:
  static std::vector<std::uint64_t> Widened(const std::vector<Key>& keys) {
    std::vector<std::uint64_t> wide(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) wide[i] = static_cast<std::uint64_t>(keys[i]);
    return wide;
  }

  const std::shared_ptr<detail::Sums> table_;
  std::unordered_map<Key, Value> raw_;
};

template <class Key, class Value>
class KVServerTable : public ServerTable {
 public:
  explicit KVServerTable(const KVTableOption<Key, Value>& /*option*/ = {}) {
    detail::NewSumsServer();
  }
};

}  // namespace multiverso
#pragma GCC visibility pop
