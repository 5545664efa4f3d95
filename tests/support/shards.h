#pragma once

#include <algorithm>
#include <csignal>
#include <filesystem>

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
  // The newest that all daemons have saved together, or an empty name.
  [[nodiscard]] std::string newest_common() const {
    std::string newest;
    for (const auto& entry : std::filesystem::directory_iterator(state_of(0))) {
      const std::string name = entry.path().filename();
      bool is_common = true;
      for (std::size_t daemon = 0; daemon < daemons.size(); ++daemon)
        is_common = is_common && std::filesystem::exists(std::filesystem::path(state_of(daemon)) /
                                                         name / "common");
      if (is_common) newest = std::max(newest, name);
    }
    return newest;
  }
  void save_together() {
    const std::string before = newest_common();
    daemons[0].child().signal(SIGUSR1);
    ASSERT_TRUE(eventually([&] { return newest_common() > before; }));
  }
  void reboot(std::initializer_list<int> which) {
    for (const int daemon : which) daemons[daemon].lose();
    for (const int daemon : which) daemons[daemon].restart();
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
