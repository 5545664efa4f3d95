#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "support/process.h"

namespace mvd::test {

// A process that passes loopback connections on to a port, and breaks them on demand.
class Relay {
 public:
  explicit Relay(std::uint16_t target);

  [[nodiscard]] std::string address() const { return "tcp://127.0.0.1:" + std::to_string(port_); }

  struct Rules {
    // Once so many more bytes have passed, either way, every connection is closed.
    std::atomic<std::int64_t> cut_after = -1;
    // Then it starts again from a random number up to this, unless that is 0.
    std::atomic<std::int64_t> period = 0;
    std::atomic<bool> holds_replies = false;
    std::atomic<std::int64_t> cuts = 0;
  };
  Rules* operator->() const { return &*rules_; }

 private:
  Shared<Rules> rules_;
  std::uint16_t port_ = 0;
  std::optional<Child> process_;
};

}  // namespace mvd::test
