#include "shm/stripes.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/scope_exit.h"
#include "shm/counters.h"

namespace mvd::core {
namespace {

constexpr int kOptimisticTries = 16;

template <class Word>
void copy_words(const std::byte* from, std::byte* to, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes / sizeof(Word); ++i) {
    std::atomic_ref(reinterpret_cast<Word*>(to)[i])
        .store(reinterpret_cast<const Word*>(from)[i], std::memory_order_relaxed);
  }
}

void sleep_and_count(Wait& wait, std::chrono::steady_clock::time_point& since,
                     const Counters& counters, const Caller& caller) {
  wait.back_off();
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::nanoseconds waited = now - std::exchange(since, now);
  counters.count(Event::kWait, {0, static_cast<std::uint64_t>(waited.count())}, caller);
}

}  // namespace

void copy_extents(const std::byte* redo, std::byte* data, std::span<const Extent> extents) {
  for (const auto [offset, bytes] : extents) {
    const std::uint64_t both = offset | bytes;
    const auto copy = both % 8 == 0   ? copy_words<std::uint64_t>
                      : both % 4 == 0 ? copy_words<std::uint32_t>
                      : both % 2 == 0 ? copy_words<std::uint16_t>
                                      : copy_words<std::uint8_t>;
    copy(redo, data + offset, bytes);
    redo += redo_bytes(bytes);
  }
}

void fence_all_processes() { syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0); }

void Stripes::report_stale(const Control& control) const {
  fail(MVD_STALE, "table '{}' is stale: {}", *table,
       control.is_current()
           ? "it was removed or replaced, its job has ended, or its daemon is stopping"
           : "its daemon is gone, and no other has taken it over");
}

bool Stripes::can_redo(std::span<const Extent> extents) const {
  std::size_t used = 0;
  for (const auto [offset, bytes] : extents) {
    if (used + bytes > slot_bytes - sizeof(Slot) || offset + bytes > body_bytes) return false;
    used += redo_bytes(bytes);
  }
  return true;
}

// Any client can write to a slot, so nothing in it is trusted to stay inside the segment.
void Stripes::finish_copy(Slot& slot) const {
  std::array<Extent, Slot::kMostExtents> extents{};
  std::size_t count = 0;
  for (; count < extents.size(); ++count) {
    const std::uint64_t mark = count == 0 ? slot.mark.load() : slot.further[count - 1].load();
    if (mark == 0) break;
    extents[count] = {mark >> Slot::kLengthBits, mark % (1U << Slot::kLengthBits)};
  }
  if (can_redo({extents.data(), count})) copy_extents(slot.redo(), data, {extents.data(), count});
}

// Owning the slot keeps other repairers out. If this one dies too, the slot is again a dead
// client's, in a state that a writer could have left, and the next repairer starts over.
bool Stripes::take_over(std::size_t number, ClientId dead, ClientId repairer) const {
  Slot& left = slot(number);
  if (!left.owner.compare_exchange_strong(dead, repairer)) return false;
  finish_copy(left);
  left.mark.store(0);
  left.further[0].store(0);

  // The slot may have died waiting for a lock, or after releasing it.
  const auto release = [&](Stripe& stripe) {
    const std::uint64_t word = stripe.load();
    if ((word & kHolderMask) != number + 1) return false;
    stripe.store((word & ~kHolderMask) + kVersionStep);
    return true;
  };
  for (std::size_t lock = 0; lock < inner_count; ++lock) release(inner_lock(lock));
  if (release(words[left.stripe.load() & mask])) repairs->fetch_add(1);
  left.owner.store(kNobody);
  return true;
}

bool Stripes::take_over_if_dead(std::size_t number, const Caller& caller) const {
  const ClientId owner = slot(number).owner.load();
  return caller.id != kNobody && owner != kNobody && owner != caller.id &&
         !caller.control->lives(owner) && take_over(number, owner, caller.id);
}

void Stripes::repair_all(const Caller& caller) const {
  for (std::size_t number = 0; number < slot_count; ++number) {
    if (slot(number).owner.load() != kNobody) take_over_if_dead(number, caller);
  }
  if (caller.id != kNobody) gate->free_seats_of_the_dead(caller);
}

std::uint64_t Stripes::await_unlocked(const Stripe& stripe, const Caller& caller) const {
  std::uint64_t word = 0;
  const auto unlocked = [&] {
    word = stripe.load(std::memory_order_acquire);
    return (word & kHolderMask) == 0;
  };
  if (unlocked()) return word;
  counters->count(Event::kWait, {1, 0}, caller);
  if (spin_until(unlocked)) return word;
  // Only now is a wait long enough to be worth reading the clock.
  auto since = std::chrono::steady_clock::now();
  for (Wait wait(caller.limit); !spin_until(unlocked);) {
    const std::size_t holder = ((word & kHolderMask) - 1) % slot_count;
    if (take_over_if_dead(holder, caller)) continue;
    check_current(*caller.control);
    if (wait.expired()) {
      fail(MVD_TIMEOUT,
           "waited {} s for {} of table '{}' that process {} has locked; it may be stopped, "
           "so continue or kill it",
           wait.seconds(), inner_count > 0 && &stripe >= inner ? "the index" : "a row", *table,
           pid_of(slot(holder).owner.load()));
    }
    sleep_and_count(wait, since, *counters, caller);
  }
  return word;
}

void Stripes::read_stably(std::uint64_t stripe, const Caller& caller,
                          const std::function<void()>& read) const {
  if (!has_locks) return read();
  const auto try_reading = [&](int tries) {
    for (; tries > 0; --tries) {
      const std::uint64_t word = await_unlocked(words[stripe], caller);
      read();
      if (was_stable(words[stripe], word)) return true;
    }
    return false;
  };
  if (try_reading(kOptimisticTries)) return;
  if (caller.id != kNobody) {
    // A wide row that is written back to back is never still for as long as a copy takes.
    Writer writer(*this, caller);
    writer.lock(stripe);
    const ScopeExit unlock([&] { writer.unlock(); });
    return read();
  }
  for (Wait wait(caller.limit); !try_reading(kOptimisticTries); wait.back_off()) {
    if (wait.expired()) {
      fail(MVD_TIMEOUT, "waited {} s for a row of table '{}' that is written without pause",
           wait.seconds(), *table);
    }
  }
}

std::size_t Stripes::await_slot(std::size_t first_choice, const Caller& caller) const {
  for (;; gate->await_open(caller.limit)) {
    const std::size_t number = await_any_slot(first_choice, caller);
    if (caller.is_admitted || gate->is_open()) return number;
    slot(number).owner.store(kNobody, std::memory_order_release);
  }
}

std::size_t Stripes::await_any_slot(std::size_t first_choice, const Caller& caller) const {
  auto since = std::chrono::steady_clock::now();
  for (Wait wait(caller.limit);; sleep_and_count(wait, since, *counters, caller)) {
    // From the top down, since the low slots are the first choices of other CPUs.
    for (std::size_t number = slot_count; number-- > 0;) {
      std::atomic<ClientId>& owner = slot(number).owner;
      ClientId nobody = kNobody;
      if (owner.load() == kNobody && owner.compare_exchange_strong(nobody, caller.id))
        return number;
    }
    bool freed = false;
    for (std::size_t number = 0; number < slot_count && !freed; ++number) {
      freed = take_over_if_dead(number, caller);
    }
    if (freed) continue;
    check_current(*caller.control);
    if (wait.expired()) {
      fail(MVD_TIMEOUT,
           "waited {} s to write to table '{}', whose {} writer slots are all in use, one by "
           "process {}; it may be stopped, so continue or kill it",
           wait.seconds(), *table, slot_count, pid_of(slot(first_choice).owner.load()));
    }
  }
}

void Writer::lock_inner(std::size_t number) {
  assert(holds_stripe());
  Stripe& inner = stripes_.inner_lock(number);
  std::uint64_t word = inner.load(std::memory_order_relaxed) & ~kHolderMask;
  while (!inner.compare_exchange_strong(word, word | holder_, std::memory_order_acq_rel)) {
    word = stripes_.await_unlocked(inner, caller_);
  }
  // The holder may fill a row whose last key a late reader is still copying, under another stripe.
  // If it sees a new byte, it must also see that the erasure, which came before, changed that one.
  std::atomic_thread_fence(std::memory_order_release);
}

void Writer::unlock_inner(std::size_t number) {
  Stripe& inner = stripes_.inner_lock(number);
  const std::uint64_t word = inner.load(std::memory_order_relaxed);
  assert((word & kHolderMask) == holder_ && slot_->mark == 0);
  inner.store((word & ~kHolderMask) + kVersionStep, std::memory_order_release);
}

}  // namespace mvd::core
