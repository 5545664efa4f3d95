#include "store/pause.h"

#include "base/processes.h"

namespace mvd::core {
namespace {

std::optional<Pause::Straggler> find_straggler(const Store& table, bool asks_the_kernel) {
  const auto is_at_work = [&](ClientId owner) {
    return owner != kNobody && !(asks_the_kernel && is_stopped(pid_of(owner)));
  };
  const Stripes& stripes = table.stripes();
  for (const Gate::Seat& seat : stripes.gate->seats()) {
    if (const ClientId owner = seat.owner; is_at_work(owner)) {
      return {{&table, pid_of(owner), [&seat, owner, calls = seat.calls.load()] {
                 return seat.owner != owner || seat.calls != calls;
               }}};
    }
  }
  for (std::size_t number = 0; number < stripes.slot_count; ++number) {
    const Slot& slot = stripes.slot(number);
    if (const ClientId owner = slot.owner; is_at_work(owner)) {
      return {{&table, pid_of(owner), [&table, &slot, owner, before = table.fingerprint()] {
                 return slot.owner != owner || table.fingerprint() != before;
               }}};
    }
  }
  return std::nullopt;
}

}  // namespace

Pause::Pause(std::span<const Store* const> tables, std::chrono::milliseconds lease)
    : tables_(tables.begin(), tables.end()) {
  tickets_.reserve(tables.size());
  for (const Store* const table : tables) tickets_.push_back(table->gate()->close(lease));
}

std::optional<Pause::Straggler> Pause::await_calls(Clock::time_point until, const Caller& caller) {
  std::optional<Straggler> straggler;
  for (auto table = tables_.begin(); table != tables_.end() && !straggler; ++table) {
    if (spin_until([&] { return !find_straggler(**table, false); })) continue;
    for (Wait wait(caller.limit);; wait.back_off()) {
      (*table)->repair(caller);
      straggler = find_straggler(**table, true);
      if (!straggler || Clock::now() > until) break;
    }
  }
  fingerprint_ = fingerprint();
  return straggler;
}

std::uint64_t Pause::fingerprint() const {
  std::uint64_t sum = 0;
  for (const Store* const table : tables_) sum += table->fingerprint();
  return sum;
}

bool Pause::holds() const {
  std::atomic_thread_fence(std::memory_order_acquire);
  return tickets_.empty() || (fingerprint_ && fingerprint_ == fingerprint());
}

bool Pause::end() {
  bool has_held = holds();
  for (std::size_t i = 0; i < tickets_.size(); ++i)
    has_held &= tables_[i]->gate()->open(tickets_[i]);
  tickets_.clear();
  return has_held;
}

}  // namespace mvd::core
