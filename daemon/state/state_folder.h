#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

#include "state/accord.h"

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
  StateFolder(const StateFolder&) = delete;
  StateFolder& operator=(const StateFolder&) = delete;
  ~StateFolder() { service_.set_saver(nullptr); }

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
  static void make_mark(const std::filesystem::path& mark);
  void claim();
  void check_role() const;
  void record(std::uint64_t number, bool is_restored);
  void publish_status(const std::string& failure);

  void resume();
  void refuse_misnamed_checkpoint() const;
  void restore_newest();
  void restore_lost(std::uint64_t number);

  // In saving.cpp.
  // Those in which a stopped worker holds a lock. To wait for them would keep the rest unsaved.
  struct HeldTables {
    std::vector<core::Checkpointed> tables;
    std::string cause;
  };
  [[nodiscard]] HeldTables find_held_tables() const;
  [[nodiscard]] std::uint64_t fingerprint() const;
  [[nodiscard]] std::uint64_t free_number() const;
  bool drop_oldest() const;
  void drop_surplus() const;
  void remove(std::uint64_t number) const;
  void write_checkpoint(std::uint64_t number, core::CheckpointOptions options,
                        const std::stop_token& stop);
  // Shards that are in use are saved only with those of the other daemons.
  void save(std::uint64_t number, HeldTables held, const core::CommonSave* common,
            const std::stop_token& stop);
  // Once it has sealed what it can.
  [[nodiscard]] std::optional<std::uint64_t> fingerprint_to_save();
  [[nodiscard]] bool differs_from_saved(const std::optional<std::uint64_t>& fingerprint);
  // False if it is not called on to, and knows of no daemons to lead.
  bool save_together(bool is_due, const std::stop_token& stop);
  void take_turn(bool is_due, const std::stop_token& stop);
  core::Json answer(const control::SaveTogether& step, const std::string& leader);
  void save_by_the_period(const std::stop_token& stop);
  void start_saver();

  Service& service_;
  const Policy policy_;
  std::atomic<bool> is_followers_ = policy_.is_followers;
  core::Descriptor claim_;
  Ballot ballot_{service_.jobs()};
  std::string fellows_;                   // the address by which it has last led a save
  std::atomic<std::uint64_t> begun_ = 0;  // the number of a save that is under way
  std::mutex mutex_;                      // guards the rest
  std::optional<std::uint64_t> saved_fingerprint_;
  bool was_mustered_ = false;
  std::condition_variable_any wanted_;
  bool is_save_wanted_ = false;
  std::jthread saver_;
};

}  // namespace mvd::daemon
