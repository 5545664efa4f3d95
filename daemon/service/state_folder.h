#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

#include "service/service.h"

namespace mvd::daemon {

// Where a daemon keeps its objects between runs: checkpoints in numbered folders.
class StateFolder {
 public:
  struct Policy {
    std::filesystem::path folder;
    std::optional<std::chrono::duration<double>> period;
    std::size_t kept;
  };

  // Restores the newest checkpoint that is whole, and then saves by the period.
  StateFolder(Service& service, Policy policy);

  // Ends all writing to the tables, and saves them. The server has stopped. If that fails, the
  // tables are in use again.
  void save_finally();

 private:
  [[nodiscard]] std::filesystem::path path_of(std::uint64_t number) const;
  [[nodiscard]] std::vector<std::uint64_t> numbers_newest_first() const;
  void claim();
  void refuse_misnamed_checkpoint() const;
  void restore_newest();
  void start_saver();
  void save(const std::stop_token& stop);
  void save_by_the_period(const std::stop_token& stop);

  Service& service_;
  const Policy policy_;
  core::Descriptor claim_;
  std::jthread saver_;
};

}  // namespace mvd::daemon
