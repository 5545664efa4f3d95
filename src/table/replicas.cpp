#include "table/replicas.h"

#include <mutex>

#include "base/error.h"

namespace mvd::core {

ShardPtr pin_copy(ShardPtr copy, const Control& control, std::shared_ptr<const void> owner) {
  struct Pinned {
    Mapping pin;
    ShardPtr copy;
    std::shared_ptr<const void> owner;
  };
  const auto pinned = std::make_shared<const Pinned>(
      Pinned{control.pin(copy->salt()), std::move(copy), std::move(owner)});
  return {pinned, pinned->copy.get()};
}

Replicas::Replicas(ShardPtr first, const Control& control, Attach attach)
    : Schema(first->name(), first->spec()),
      control_(control),
      attach_(std::move(attach)),
      copies_(std::make_unique<const Copies>(Copies{std::move(first)})) {}

bool Replicas::Shown::is_unchanged() const {
  std::atomic_thread_fence(std::memory_order_acquire);
  return copy->tenure().since.load(std::memory_order_relaxed) == since;
}

void Replicas::report_stale(const char* cause) const {
  fail(MVD_STALE, "table '{}' is stale: {}", name_, cause);
}

void Replicas::keep(const ShardPtr& more) const {
  std::unique_ptr<const Copies> other;  // outlives the lock, because unmapping is slow
  const std::lock_guard lock(mutex_.get());
  Copies kept = *copies_;
  const auto is_more = [&](const ShardPtr& copy) { return copy->salt() == more->salt(); };
  if (more && std::ranges::none_of(kept, is_more)) kept.push_back(more);
  std::erase_if(kept, [](const ShardPtr& copy) { return copy->is_removed(); });
  other = std::make_unique<const Copies>(std::move(kept));
  copies_.swap(other);
}

ShardPtr Replicas::attach_shown() const {
  const std::uint64_t instant = control_.shown();
  ShardPtr copy;
  try {
    copy = attach_();
  } catch (const Error& error) {
    if (error.status() != MVD_NOT_FOUND && error.status() != MVD_MISMATCH) throw;
  }
  if (!copy || !same_table(copy->spec(), spec_)) {
    throw Replaced(MVD_STALE,
                   "table '" + name_ +
                       "' is stale: it was removed, or replaced by one of another kind or shape");
  }
  if (copy->is_outdated(control_) && instant == control_.shown())
    report_stale("it was removed, or its daemon is stopping");
  return copy;
}

Replicas::Shown Replicas::find_shown() const {
  for (;;) {
    if (!control_.is_current()) report_stale("its daemon is gone, and no other has taken it over");
    const std::uint64_t instant = control_.shown();
    Shown found{};
    bool has_removed = false;
    {
      const std::shared_lock lock(mutex_.get());
      for (const ShardPtr& copy : *copies_) {
        const std::uint64_t since = copy->tenure().since;
        if (copy->is_removed()) {
          has_removed = true;
        } else if (since <= instant && instant < copy->tenure().until) {
          found = {copy, since};
        }
      }
    }
    if (has_removed) keep(nullptr);
    if (found.copy) return found;
    if (instant == control_.shown()) keep(attach_shown());
  }
}

// The follower first moves on and then looks for pins, so one of the two sees the other.
ShardPtr Replicas::pin() const {
  for (;;) {
    ShardPtr pinned = pin_copy(find_shown().copy, control_, shared_from_this());
    if (pinned->tenure().covers(control_.shown())) return pinned;
  }
}

// A pin takes system calls, so only a read that the follower has overtaken is made again with one.
std::uint64_t Replicas::run(const Operation& operation, const Caller& caller,
                            const ThreadBudget& threads) const {
  if (writes(operation)) {
    if (!control_.follows()) report_stale("its follower was promoted; open it again to write");
    fail(MVD_READ_ONLY, "table '{}' is a follower's copy; write to its source", name_);
  }
  const auto run_on = [&](const Shard& copy) {
    const Execution on{copy, caller, threads};
    return std::visit([&](const auto& asked) { return execute(asked, on); }, operation);
  };
  const Shown shown = find_shown();
  if (std::holds_alternative<op::IsOutdated>(operation)) return 0;
  try {
    const std::uint64_t number = run_on(*shown.copy);
    if (shown.is_unchanged()) return number;
  } catch (const Error&) {
    if (shown.is_unchanged()) throw;
  }
  return run_on(*pin());
}

std::uint64_t ReplicatedTable::run(const Operation& operation) const {
  return replicas_->run(operation, {kNobody, host_.control, host_.limit, host_.client(false)},
                        host_.threads);
}

void ReplicatedTable::post(Exchange& /*exchange*/, const Operation& operation, Done done) const {
  const std::uint64_t number = run(operation);
  if (done) done(number);
}

}  // namespace mvd::core
