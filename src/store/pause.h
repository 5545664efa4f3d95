#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "store/store.h"

namespace mvd::core {

// Keeps new calls from writing to some locked tables, for a lease at most.
class Pause {
 public:
  using Clock = std::chrono::steady_clock;

  Pause(std::span<const Store* const> tables, std::chrono::milliseconds lease);
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { end(); }

  // A call that had begun before.
  struct Straggler {
    const Store* table;
    pid_t process;
    std::function<bool()> has_moved_on;
  };
  // Waits until no call is left, but for those of stopped processes, which are as good as killed.
  [[nodiscard]] std::optional<Straggler> await_calls(Clock::time_point until, const Caller& caller);

  // Whether the tables have stayed as they were when await_calls() returned.
  [[nodiscard]] bool holds() const;
  // The same, and nobody has had to open a gate.
  bool end();
  // Lets the lease run out.
  void leave() { tickets_.clear(); }

 private:
  [[nodiscard]] std::uint64_t fingerprint() const;

  const std::vector<const Store*> tables_;
  std::vector<std::uint64_t> tickets_;
  std::optional<std::uint64_t> fingerprint_;
};

}  // namespace mvd::core
