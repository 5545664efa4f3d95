#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

#include "io/checkpoint/checkpoint.h"
#include "service/service.h"

namespace mvd::daemon {

// Where a daemon keeps its objects between runs: checkpoints in numbered folders.
class StateFolder {
 public:
  struct Policy {
    std::filesystem::path folder;
    // With none, it saves about once a minute, if anything has changed.
    std::optional<std::chrono::duration<double>> period;
    std::size_t kept;
    bool is_followers = false;
  };

  // Restores the newest checkpoint that is whole, unless the service has adopted what came after
  // it, and then saves by the period.
  StateFolder(Service& service, Policy policy);

  // The folder is a follower's no more.
  void note_promotion();

  // Has a save begin now.
  void save_soon();

  // Ends all writing to the tables, and saves them. The server has stopped. If that fails, the
  // tables are in use again.
  void save_finally();

 private:
  [[nodiscard]] std::filesystem::path path_of(std::uint64_t number) const;
  [[nodiscard]] std::vector<std::uint64_t> numbers_newest_first() const;
  [[nodiscard]] std::chrono::system_clock::time_point time_of(std::uint64_t number) const;
  [[nodiscard]] std::string describe_age(std::uint64_t number) const;
  void claim();
  void check_role() const;
  void record(std::uint64_t number, bool is_restored);
  void publish_status(const std::string& failure);

  void resume();
  void refuse_misnamed_checkpoint() const;
  void restore_newest();
  void restore_lost(std::uint64_t number);

  [[nodiscard]] std::uint64_t fingerprint() const;
  bool drop_oldest() const;
  void write_checkpoint(std::uint64_t number, const std::vector<core::Checkpointed>& held,
                        const std::stop_token& stop);
  void save(const std::stop_token& stop);
  void save_by_the_period(const std::stop_token& stop);
  void start_saver();

  Service& service_;
  const Policy policy_;
  std::atomic<bool> is_followers_ = policy_.is_followers;
  core::Descriptor claim_;
  std::optional<std::uint64_t> saved_fingerprint_;
  std::mutex mutex_;  // guards is_save_wanted_
  std::condition_variable_any wanted_;
  bool is_save_wanted_ = false;
  std::jthread saver_;
};

}  // namespace mvd::daemon
