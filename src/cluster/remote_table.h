#pragma once

#include <memory>

#include "table/table.h"
#include "transport/remote_link.h"

namespace mvd::core {

// A table whose operations take a round trip.
class NetworkTable : public Table {
 public:
  using Table::Table;

  std::uint64_t run(const Operation& operation) const final;
  [[nodiscard]] std::uint64_t batch_bytes() const final { return 4 << 20; }
};

// The shard that one daemon has, over TCP. Each operation is one request, so it is used through a
// ShardedTable, which cuts large ones to fit.
class RemoteTable final : public NetworkTable {
 public:
  RemoteTable(std::string name, const Spec& spec, const WaitLimit& limit,
              std::shared_ptr<const RemoteHandle> handle)
      : NetworkTable(std::move(name), spec, limit), handle_(std::move(handle)) {}

  void post(Exchange& exchange, const Operation& operation, Done done) const override;

 private:
  const std::shared_ptr<const RemoteHandle> handle_;
};

}  // namespace mvd::core
