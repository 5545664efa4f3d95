#pragma once

#include "cluster/cluster.h"

namespace mvd::core {

// A handle's table on followers, unless it is pinned. Each operation is answered from one instant.
class FollowedTable final : public Table {
 public:
  // `live` answers each of its requests from whichever instant is shown.
  FollowedTable(const Cluster& cluster, TablePtr live)
      : Table(live->name(), live->spec(), live->limit()),
        cluster_(cluster),
        live_(std::move(live)) {}

  std::uint64_t run(const Operation& operation) const override;
  void post(Exchange& exchange, const Operation& operation, Done done) const override;
  void check_current() const override { live_->check_current(); }
  [[nodiscard]] std::uint64_t batch_bytes() const override { return live_->batch_bytes(); }

  [[nodiscard]] bool is_followed() const override { return true; }
  [[nodiscard]] TablePtr pin(const std::string& hold) const override;

 private:
  [[nodiscard]] bool may_go_in_pieces(const Operation& operation) const;

  const Cluster& cluster_;
  const TablePtr live_;
};

}  // namespace mvd::core
