#include "service/catalog.h"

#include <spdlog/spdlog.h>

#include "base/resources.h"

namespace mvd::daemon {
namespace {

TablePtr create_table(const std::string& name, const core::Spec& spec, Store& store) {
  Store::Allocation memory =
      store.allocate_data("table '" + name + "'", core::Layout(spec).segment_bytes);
  core::Shard::format(memory.mapping, spec, core::usable_cpus(core::affinity_cpus()));
  spdlog::info("created table '{}': {}", name, core::describe(spec));
  return std::make_shared<StoredTable>(name, spec, std::move(memory));
}

}  // namespace

TablePtr Catalog::find_or_create(const std::string& name, const core::Spec& spec, Store& store) {
  std::unique_lock lock(mutex_);
  for (auto found = tables_.find(name); found != tables_.end(); found = tables_.find(name)) {
    if (found->second) return found->second;
    settled_.wait(lock);
  }
  const auto entry = tables_.emplace(name, nullptr).first;
  lock.unlock();

  TablePtr table;
  try {
    table = create_table(name, spec, store);
  } catch (...) {
    lock.lock();
    tables_.erase(entry);
    settled_.notify_all();
    throw;
  }
  lock.lock();
  entry->second = table;
  settled_.notify_all();
  return table;
}

TablePtr Catalog::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = tables_.find(name);
  return found != tables_.end() ? found->second : nullptr;
}

bool Catalog::remove(const std::string& name) {
  TablePtr table;  // outlives the lock, because unmapping is slow
  const std::lock_guard lock(mutex_);
  const auto found = tables_.find(name);
  if (found == tables_.end() || !found->second) return false;
  table = found->second;
  table->shard.mark_removed();
  tables_.erase(found);
  spdlog::info("removed table '{}'", name);
  return true;
}

std::vector<TablePtr> Catalog::tables() const {
  std::vector<TablePtr> complete;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, table] : tables_) {
    if (table) complete.push_back(table);
  }
  return complete;
}

}  // namespace mvd::daemon
