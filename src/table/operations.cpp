#include "table/operations.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "ops/functions/functions.h"
#include "ops/keyed.h"
#include "ops/state.h"
#include "table/search.h"

namespace mvd::core {

void check(const Schema& table, const Operation& operation, const ThreadBudget& threads) {
  std::visit([&](const auto& asked) { asked.check(table, threads); }, operation);
}

namespace op {

std::uint64_t Move::run(const Execution& on) const {
  on.shard.run(call, on.caller, on.threads.for_bytes(call.count * element_bytes(call.type)));
  return 0;
}

void Step::check(const Schema& table, const ThreadBudget& threads) const {
  check_step(table, call, method, threads.for_bytes(step_bytes(table, call.count)));
}

std::uint64_t Step::run(const Execution& on) const {
  step(on.shard, call, method, on.caller, on.threads.for_bytes(step_bytes(on.shard, call.count)));
  return 0;
}

void MoveState::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  checked_worker(table, worker);
  check_state(table, part, call);
}

std::uint64_t MoveState::run(const Execution& on) const {
  move_state(on.shard, part, checked_worker(on.shard, worker), call, on.caller);
  return 0;
}

void ResetState::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  check_reset(table, rows);
}

std::uint64_t ResetState::run(const Execution& on) const {
  reset_state(on.shard, rows, on.caller);
  return 0;
}

std::uint64_t Pool::run(const Execution& on) const {
  const std::uint64_t bytes = bags.ids.count * on.shard.layout().row_bytes;
  pool(on.shard, bags, out, on.caller, threads > 0 ? threads : on.threads.for_bytes(bytes));
  return 0;
}

void PoolStep::check(const Schema& table, const ThreadBudget& threads) const {
  if (!method.check_finite) return;
  const std::size_t count = bags.extent(table.spec().cols);
  check_step(table, bags, gradients, method,
             bound_of_squares(table.spec().type, gradients, count,
                              threads.for_bytes(step_bytes(table, count))));
}

std::uint64_t PoolStep::run(const Execution& on) const {
  step(on.shard, bags, gradients, method, on.caller,
       on.threads.for_bytes(step_bytes(on.shard, bags.ids.count * on.shard.spec().cols)));
  return 0;
}

std::uint64_t GetColumns::run(const Execution& on) const {
  get_columns(on.shard, call, columns, on.caller);
  return 0;
}

std::uint64_t Reduce::run(const Execution& on) const {
  const mvd_rows* const paired = others ? &*others : nullptr;
  if (!each) {
    return std::bit_cast<std::uint64_t>(
        reduce_rows(on.shard, function, rows, paired, on.caller, on.threads.most()));
  }
  reduce_each_row(on.shard, function, rows, paired, *each, on.caller, on.threads.most());
  return 0;
}

void Search::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  const auto is_count = [](std::uint64_t count) { return count > 0 && count <= kMaxTableBytes; };
  if (!is_floating(table.spec().type) || metric < MVD_METRIC_DOT || metric > MVD_METRIC_DISTANCE ||
      queries.size() / table.layout().row_bytes != wanted.size() ||
      !std::ranges::all_of(wanted, is_count))
    fail(MVD_INVALID, "table '{}': the search is malformed", table.name());
}

std::uint64_t Search::run(const Execution& on) const {
  return pack_matches(on.shard.spec(), search(on, *this), packed);
}

std::uint64_t Update::run(const Execution& on) const {
  update_rows(on.shard, function, rows, arguments, options, on.caller, on.threads.most());
  return 0;
}

void Swap::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  if (table.check_rows(row) != 1 || seen.size() != table.layout().row_bytes ||
      wanted.size() != seen.size())
    fail(MVD_INVALID, "table '{}': a swap needs the old row and the new", table.name());
}

std::uint64_t Swap::run(const Execution& on) const {
  struct Changed : std::exception {};
  const std::size_t size = element_bytes(on.shard.spec().type);
  std::optional<std::uint64_t> done;  // none if the write is dropped, since its key waits
  const auto swap = [&](std::uint64_t /*id*/, std::uint64_t first, std::byte* values,
                        std::size_t count) {
    done = done.value_or(first_column);
    if (first < first_column) return;
    if (std::memcmp(values, &seen[first * size], count * size) != 0) throw Changed();
    std::memcpy(values, &wanted[first * size], count * size);
    done = first + count;
  };
  try {
    transform_rows(on.shard, row, on.shard.spec().type, swap, on.caller);
  } catch (const Changed&) {
    // The caller reads it again.
  }
  return done.value_or(on.shard.spec().cols);
}

void Erase::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  table.check_keyed("erase keys from");
  table.check_rows(keys);
}

std::uint64_t Erase::run(const Execution& on) const {
  return erase_keys(on.shard, keys, on.caller);
}

void Admit::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  table.check_keyed("admit keys to");
  if (table.check_rows(keys) > kMaxStepIds)
    fail(MVD_LIMIT, "table '{}': {} keys are past the limit of {}", table.name(), keys.count,
         kMaxStepIds);
}

std::uint64_t Admit::run(const Execution& on) const {
  admit_keys(on.shard, as_ids(keys), on.caller);
  return 0;
}

void CheckRoom::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  table.check_keyed("make room in");
  if (!has_ids(keys)) fail(MVD_INVALID, "table '{}': the keys must be a list", table.name());
  table.check_rows(keys);
}

std::uint64_t CheckRoom::run(const Execution& on) const {
  check_room(on.shard, ids_of(keys), on.caller);
  return 0;
}

void CountKeys::check(const Schema& table, const ThreadBudget& /*threads*/) {
  table.check_keyed("count the keys of");
}

std::uint64_t CountKeys::run(const Execution& on) { return on.shard.index()->count(on.caller); }

void ListKeys::check(const Schema& table, const ThreadBudget& /*threads*/) {
  table.check_keyed("list the keys of");
}

std::uint64_t ListKeys::run(const Execution& on) const {
  return list_keys(on.shard, packed, on.caller);
}

void MoveWaiting::check(const Schema& table, const ThreadBudget& /*threads*/) {
  if (!table.spec().admits()) fail(MVD_INVALID, "no key waits for table '{}'", table.name());
}

std::uint64_t MoveWaiting::run(const Execution& on) const {
  if (!writes()) return list_waiting(on.shard, group, counts);
  on.shard.add_waiting(counts, on.caller);
  return 0;
}

void MoveHistory::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  table.check_keyed("ask about the keys of");
  if (history.size() != 1) fail(MVD_INVALID, "table '{}' has one history", table.name());
}

std::uint64_t MoveHistory::run(const Execution& on) const {
  if (writes()) {
    on.shard.add_history(history[0]);
  } else {
    history[0] = on.shard.history();
  }
  return 0;
}

void MoveRecords::check(const Schema& table, const ThreadBudget& /*threads*/) const {
  check_records(table, records);
}

std::uint64_t MoveRecords::run(const Execution& on) const {
  (writes() ? write_records : read_records)(on.shard, records, on.caller);
  return 0;
}

std::uint64_t IsOutdated::run(const Execution& on) {
  return on.shard.is_outdated(*on.caller.control) ? 1 : 0;
}

std::uint64_t CountRepairs::run(const Execution& on) { return on.shard.repairs(); }

}  // namespace op
}  // namespace mvd::core
