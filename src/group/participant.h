#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/error.h"
#include "base/wait.h"
#include "group/roster.h"

namespace mvd::core {

// One rank's side of a group, wherever the group is. One thread at a time may be in a barrier or a
// collective; any may use the clocks. Member and Collectives say what the calls do.
class Participant {
 public:
  struct Place {
    int rank;
    int ranks;
    std::uint64_t group = 0;
    std::uint64_t ordinal = 0;  // among the groups since the job last started
  };

  Participant() = default;
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  virtual ~Participant() = default;

  [[nodiscard]] virtual Place place() const = 0;
  [[nodiscard]] int rank() const { return place().rank; }
  [[nodiscard]] int ranks() const { return place().ranks; }

  virtual void await_group(const WaitLimit& limit) = 0;
  virtual void barrier(const WaitLimit& limit) = 0;
  virtual void leave(SeatState parting) noexcept = 0;

  virtual void tick(int clock) = 0;
  virtual void retire(int clock) = 0;
  virtual void await_ticks(int clock, std::int64_t staleness, const WaitLimit& limit) = 0;
  [[nodiscard]] virtual std::uint64_t ticks(int clock, int rank) const = 0;

  virtual void allreduce(mvd_reduction reduction, mvd_type type, void* values, std::size_t count,
                         const WaitLimit& limit) = 0;
  virtual void broadcast(int root, void* data, std::size_t bytes, const WaitLimit& limit) = 0;
  // `purpose` is what the ranks must agree that they are doing.
  virtual void allgather(void* data, std::size_t bytes, std::size_t first, std::size_t own_bytes,
                         const WaitLimit& limit, Collective purpose) = 0;
  // Takes the place of a collective that cannot be made, so that it fails on the others too.
  virtual void decline(const WaitLimit& limit) = 0;

  // For collectives that go another way, and so cannot see who is missing: this rank has finished
  // so many, and the check throws if some rank will never finish the next.
  virtual void count_outside_calls(std::uint64_t finished) = 0;
  virtual void check_present() const = 0;

  // Declines, and throws `error`.
  [[noreturn]] void refuse(const Error& error, const WaitLimit& limit);

  // Every rank runs its action. If any throws, all do, saying that it cannot do the task.
  void together(const char* task, const WaitLimit& limit, const std::function<void()>& action);
};

}  // namespace mvd::core
