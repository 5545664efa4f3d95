#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/functions/functions.h"
#include "table/operations.h"
#include "table/search.h"

namespace mvd::core {

// Operations on their way to daemons. Only tables whose rows are elsewhere look into it.
class Exchange;

// A table, wherever its rows are: mapped in this process, on a daemon that is reached over TCP, or
// in shards that are any of these. It takes checked operations. Any thread may call it.
class Table : public Schema {
 public:
  Table(std::string name, const Spec& spec, const WaitLimit& limit)
      : Schema(std::move(name), spec), limit_(limit) {}
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  virtual ~Table() = default;

  // Returns what it comes to.
  virtual std::uint64_t run(const Operation& operation) const = 0;

  // Starts it, so that operations on any tables share their round trips; those on one table take
  // effect in order. If it succeeds, `done` is called once, on this thread, by the time the
  // exchange has finished. Its arrays must last until then. An error is thrown here or by the
  // exchange.
  using Done = std::function<void(std::uint64_t number)>;
  virtual void post(Exchange& exchange, const Operation& operation, Done done) const = 0;

  // Its mapped shards that have a gate.
  [[nodiscard]] virtual std::span<const Table* const> gated() const { return {}; }
  // As post(), for a part of a WholeCall that has a seat at each of those.
  virtual void post_admitted(Exchange& exchange, const Operation& operation, Done done) const {
    post(exchange, operation, std::move(done));
  }

  // With the contract of mvd_transform_rows. Unless the row can be locked meanwhile, the writer
  // gets a copy, and another if the row has changed since.
  virtual void transform(const mvd_rows& rows, mvd_type type, const RowWriter& writer) const;

  // Throws if the table is known to be stale with nobody asked.
  virtual void check_current() const {}

  // How many bytes of rows are worth getting in one call.
  [[nodiscard]] virtual std::uint64_t batch_bytes() const = 0;

  // Null unless all rows are in this process's memory, for what cannot be done otherwise.
  [[nodiscard]] virtual std::shared_ptr<const Shard> mapped() const { return nullptr; }
  // Who writes to that.
  [[nodiscard]] virtual Caller mapped_writer() const { return {}; }

  // Whether it moves on from instant to instant, as a follower's does unless it is pinned.
  [[nodiscard]] virtual bool is_followed() const { return false; }
  // Such a table as it is now, or as it was at a hold; it stays so. Null for any other.
  [[nodiscard]] virtual std::shared_ptr<const Table> pin(const std::string& /*hold*/) const {
    return nullptr;
  }

  [[nodiscard]] const WaitLimit& limit() const { return limit_; }

  // What follows is the same for all.
  [[nodiscard]] PackedKeys packed_keys() const;  // in no order
  [[nodiscard]] KeyList keys() const { return {spec_, packed_keys()}; }
  [[nodiscard]] KeyList sorted_keys() const;
  // Of one of kWaitingGroups.
  [[nodiscard]] std::vector<std::uint64_t> waiting(std::uint64_t group) const;
  [[nodiscard]] KeyHistory history() const;
  void add_history(KeyHistory more) const;
  void get_usage(const mvd_rows& keys, std::span<mvd_key_usage> usage) const;
  // Appends to each query's matches. It sees to `packed`.
  void search(op::Search asked, Matches& matches) const;
  // Also if a daemon cannot be asked.
  [[nodiscard]] bool is_outdated() const;
  // With the contract of mvd_visit_rows.
  void visit(const mvd_rows& rows, mvd_type type, const RowReader& reader) const;
  // Where to put a plane's records straight into a table that nobody else sees yet. If it is empty,
  // they must be sent.
  [[nodiscard]] std::span<std::byte> memory_to_fill(std::size_t plane, Run run) const;

 private:
  const WaitLimit limit_;
};

using TablePtr = std::shared_ptr<const Table>;

}  // namespace mvd::core
