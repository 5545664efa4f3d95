#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "service/store.h"
#include "table/shard.h"

namespace mvd::daemon {

struct StoredTable {
  StoredTable(const std::string& name, const core::Spec& spec, Store::Allocation memory)
      : segment(std::move(memory.segment)), shard(name, spec, std::move(memory.mapping)) {}

  std::shared_ptr<const core::Segment> segment;
  core::Shard shard;
};
using TablePtr = std::shared_ptr<const StoredTable>;

// Tables by name: the daemon's, or one job's. Any thread may call it.
class Catalog {
 public:
  // Returns the table of that name, whatever its spec, after creating it if there was none.
  // A table is found by others only once it is complete.
  TablePtr find_or_create(const std::string& name, const core::Spec& spec, Store& store);

  // Null if there is none.
  [[nodiscard]] TablePtr find(const std::string& name) const;
  bool remove(const std::string& name);
  [[nodiscard]] std::vector<TablePtr> tables() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::map<std::string, TablePtr> tables_;  // null while some thread creates it
};

}  // namespace mvd::daemon
