// Everything that can be asked of a table, as data. An operation points to its caller's arrays,
// leaves its outputs there, and comes to a number.
//
// To add one: declare it here, and say in operations.cpp how it is checked and run, in
// protocol/operations.cpp how it is sent, and in cluster/sharded_table.cpp how it is split. Until
// all of that is there, it does not build.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "ops/bags.h"
#include "ops/records.h"
#include "ops/step.h"

namespace mvd::core {

// How many threads a call may use. Asking takes a while, so only large calls do.
struct ThreadBudget {
  [[nodiscard]] unsigned for_bytes(std::uint64_t bytes) const {
    return bytes >= kParallelBytes ? most() : 1;
  }

  std::function<unsigned()> most = [] { return 1U; };
};

// Where an operation runs, and for whom.
struct Execution {
  const Shard& shard;
  const Caller& caller;
  const ThreadBudget& threads;
};

// Each has writes(); check(), which throws if an argument is wrong and touches no row; and run(),
// for one that has been checked. A Method and Bags are checked when they are made. The row
// functions check as they run, since what they select may depend on the table's keys.
namespace op {

// A Get, a set or an Add.
struct Move {
  [[nodiscard]] bool writes() const { return call.verb != Verb::kGet; }
  void check(const Schema& table, const ThreadBudget& /*threads*/) const { table.check(call); }
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Call call;
};

struct Step {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Call call;  // whose values are the gradients
  Method method;
};

// Gets or sets a part of a worker's state.
struct MoveState {
  [[nodiscard]] bool writes() const { return call.verb != Verb::kGet; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Call call;
  std::string_view part;
  std::int64_t worker;
};

struct ResetState {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_rows rows;
};

struct Pool {
  static bool writes() { return false; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Bags bags;
  std::byte* out;        // a row for each bag
  unsigned threads = 0;  // 0 for as many as it is worth
};

struct PoolStep {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Bags bags;
  std::byte* gradients;  // a row for each bag
  Method method;
};

struct GetColumns {
  static bool writes() { return false; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Call call;
  mvd_rows columns;
};

// Comes to the bits of a double, unless it has a place for each row's result.
struct Reduce {
  static bool writes() { return false; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  std::string_view function;
  mvd_rows rows;
  std::optional<mvd_rows> others = {};
  std::optional<std::span<double>> each = {};
};

// Finds the best rows for each query, packs them if all fit, and comes to the bytes that they take.
struct Search {
  static bool writes() { return false; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_metric metric;
  std::uint64_t table_rows;
  std::span<const std::byte> queries;     // a row for each; for a cosine, of norm 1
  std::span<const std::uint64_t> wanted;  // how many, for each
  std::span<std::byte> packed;
};

struct Update {
  static bool writes() { return true; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  std::string_view function;
  mvd_rows rows;
  std::span<const mvd_argument> arguments;
  mvd_update_options options;
};

// From a column on, replaces a row's records for as long as they are as they were seen. Comes to
// the column where that ended.
struct Swap {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_rows row;  // one
  std::uint64_t first_column;
  std::span<const std::byte> seen;
  std::span<const std::byte> wanted;
};

// Comes to how many were there.
struct Erase {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_rows keys;
};

struct Admit {
  static bool writes() { return true; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_rows keys;
};

// Fails as a write of these keys would for want of room.
struct CheckRoom {
  static bool writes() { return false; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  mvd_rows keys;
};

struct CountKeys {
  static bool writes() { return false; }
  static void check(const Schema& table, const ThreadBudget& threads);
  [[nodiscard]] static std::uint64_t run(const Execution& on);
};

// Packs as many as fit, in no order, and comes to the bytes that all take.
struct ListKeys {
  static bool writes() { return false; }
  static void check(const Schema& table, const ThreadBudget& threads);
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  std::span<std::byte> packed;
};

// The counts of keys that wait. A Get stores as many of one group's as fit, and comes to how many
// there are. A set is for a table that nobody else sees yet.
struct MoveWaiting {
  [[nodiscard]] bool writes() const { return verb != Verb::kGet; }
  static void check(const Schema& table, const ThreadBudget& threads);
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Verb verb;
  std::span<std::uint64_t> counts;
  std::uint64_t group = 0;
};

// Gets it, or with Verb::kSet adds to it.
struct MoveHistory {
  [[nodiscard]] bool writes() const { return verb != Verb::kGet; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Verb verb;
  std::span<KeyHistory> history;  // one
};

// Reads records, or writes them into a table that nobody else sees yet.
struct MoveRecords {
  [[nodiscard]] bool writes() const { return verb != Verb::kGet; }
  void check(const Schema& table, const ThreadBudget& threads) const;
  [[nodiscard]] std::uint64_t run(const Execution& on) const;

  Verb verb;
  Records records;
};

// Not zero if it has been removed or replaced, or its daemon has ended.
struct IsOutdated {
  static bool writes() { return false; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] static std::uint64_t run(const Execution& on);
};

struct CountRepairs {
  static bool writes() { return false; }
  static void check(const Schema& /*table*/, const ThreadBudget& /*threads*/) {}
  [[nodiscard]] static std::uint64_t run(const Execution& on);
};

}  // namespace op

using Operation =
    std::variant<op::Move, op::Step, op::MoveState, op::ResetState, op::Pool, op::PoolStep,
                 op::GetColumns, op::Reduce, op::Search, op::Update, op::Swap, op::Erase, op::Admit,
                 op::CheckRoom, op::CountKeys, op::ListKeys, op::MoveWaiting, op::MoveHistory,
                 op::MoveRecords, op::IsOutdated, op::CountRepairs>;

inline bool writes(const Operation& operation) {
  return std::visit([](const auto& asked) { return asked.writes(); }, operation);
}

void check(const Schema& table, const Operation& operation, const ThreadBudget& threads = {});

// Runs a checked operation, in a worker that has mapped the shard or in the daemon for one that
// has not. A write succeeds only if its table outlasts it: a daemon that stops turns its tables
// stale and then saves them, so it has every write that succeeded.
template <class Asked>
std::uint64_t execute(const Asked& asked, const Execution& on) {
  on.shard.check_current(*on.caller.control);
  if (!asked.writes()) return asked.run(on);
  const Caller admitted = on.caller.admitted();
  const WholeCall call(on.shard.gate(), on.caller);
  const std::uint64_t number = asked.run({on.shard, admitted, on.threads});
  on.shard.check_current(*on.caller.control);
  return number;
}

}  // namespace mvd::core
