#pragma once

#include <algorithm>

#include "support/sandbox.h"

namespace mvd::test {

class WithShards : public Sandbox {
 protected:
  // The second is mapped. With a `period`, they have state folders. Returns their address.
  std::string start(std::size_t count, const std::string& period = "") {
    daemons.clear();
    while (daemons.size() < count) {
      const std::size_t next = daemons.size();
      daemons.emplace_back(
          path("d" + std::to_string(next)), next == 1,
          period.empty() ? Words{}
                         : Words{"--state-dir", state_of(next), "--checkpoint-every", period});
    }
    return address_of(daemons);
  }
  [[nodiscard]] std::string state_of(std::size_t daemon) const {
    return path("state" + std::to_string(daemon));
  }

  std::deque<ListeningDaemon> daemons;
};

// The one value that all of a table's elements are expected to have.
inline float sole_value(const Table& table) {
  const Floats values = all_of(table);
  EXPECT_EQ(std::ranges::count(values, values[0]), values.size());
  return values[0];
}

}  // namespace mvd::test
