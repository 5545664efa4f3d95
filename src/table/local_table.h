#pragma once

#include <functional>
#include <memory>

#include "table/table.h"

namespace mvd::core {

// What this process is to the daemon whose memory it has mapped.
struct Host {
  const Control* control;
  WaitLimit limit;
  // Its id. A forked child must be able to read with no word to the daemon, so it is kNobody there
  // until the child writes.
  std::function<ClientId(bool writes)> client;
  ThreadBudget threads;
};

// A table that this process has mapped whole, and runs operations on itself.
class LocalTable final : public Table {
 public:
  static constexpr std::uint64_t kBatchBytes = 64 << 10;  // the copies stay in the L2 cache

  LocalTable(std::shared_ptr<const Shard> shard, bool is_writable, Host host)
      : Table(shard->name(), shard->spec(), host.limit),
        shard_(std::move(shard)),
        is_writable_(is_writable),
        host_(std::move(host)) {}

  std::uint64_t run(const Operation& operation) const override;
  void post(Exchange& exchange, const Operation& operation, Done done) const override;
  [[nodiscard]] std::span<const Table* const> gated() const override {
    return {&self_, shard_->gate() != nullptr ? 1U : 0U};
  }
  void post_admitted(Exchange& exchange, const Operation& operation, Done done) const override;
  void transform(const mvd_rows& rows, mvd_type type, const RowWriter& writer) const override;

  void check_current() const override { shard_->check_current(*host_.control); }
  [[nodiscard]] std::uint64_t batch_bytes() const override { return kBatchBytes; }
  [[nodiscard]] std::shared_ptr<const Shard> mapped() const override { return shard_; }
  [[nodiscard]] Caller mapped_writer() const override { return caller_that(true); }

 private:
  [[nodiscard]] Caller caller_that(bool writes) const {
    const ClientId process = host_.client(writes);
    return {is_writable_ ? process : kNobody, host_.control, host_.limit, process};
  }

  [[nodiscard]] std::uint64_t run(const Operation& operation, bool is_admitted) const;

  const Table* const self_ = this;
  const std::shared_ptr<const Shard> shard_;
  const bool is_writable_;
  const Host host_;
};

}  // namespace mvd::core
