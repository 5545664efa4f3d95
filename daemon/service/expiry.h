#pragma once

#include <map>
#include <thread>

#include "service/service.h"

namespace mvd::daemon {

// Evicts the keys that are past their table's ttl, on a thread of its own.
class Expiry {
 public:
  explicit Expiry(Service& service);

 private:
  using Turns = std::map<std::uint64_t, std::uint64_t>;  // each table's next row, by its serial

  void run(const std::stop_token& stop);
  [[nodiscard]] Turns take_turn(const Turns& before, const std::stop_token& stop) const;

  Service& service_;
  std::jthread thread_;
};

}  // namespace mvd::daemon
