// How the daemons of a sharded table save into their state folders at one moment.
//
// The first daemon leads, as a client of the others: it musters them, has each begin the same save,
// and at each point where they must agree, tallies their votes and gives the verdict. It gives up
// by hanging up.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "io/checkpoint/checkpoint.h"
#include "service/service.h"

namespace mvd::daemon {

// The first daemon's side.
class Lead {
 public:
  // By the address of a job that uses this daemon's first shards, or else by the `last` that has
  // worked. Null if there is none. Throws unless all have a state folder and all tables are whole.
  static std::unique_ptr<Lead> muster(Service& service, std::string& last,
                                      const std::stop_token& stop);
  Lead(const core::Address& address, std::optional<core::Token> token, const std::stop_token& stop);

  // Of the others.
  [[nodiscard]] bool has_changes() const { return has_changes_; }
  [[nodiscard]] std::uint64_t free_number() const { return free_number_; }

  [[nodiscard]] core::CommonSave begin(std::uint64_t number) const;

 private:
  core::Json ask(const core::Peer& daemon, const control::SaveTogether& step) const;
  [[nodiscard]] bool agree(std::uint64_t cut, std::uint64_t vote) const;

  std::atomic<bool> is_cancelled_ = false;
  const std::stop_callback<std::function<void()>> on_stop_;
  const core::Cluster cluster_;
  bool has_changes_ = false;
  std::uint64_t free_number_ = 0;
};

// The side of each other daemon, between the first one's requests and its own saver. Any thread may
// call it.
class Ballot {
 public:
  explicit Ballot(const Jobs& jobs) : jobs_(jobs) {}

  // For all steps but the muster. `leader` is the job that asks.
  core::Json answer(const control::SaveTogether& step, const std::string& leader);

  // The save that has been begun, once.
  [[nodiscard]] std::optional<control::SaveTogether> take_summons();
  [[nodiscard]] bool has_summons();
  bool agree(std::uint64_t cut, std::uint64_t vote, const std::stop_token& stop);
  void fail(std::uint64_t cut, const std::string& cause);

 private:
  struct Save {
    control::SaveTogether summons = {};
    std::string leader = {};
    bool is_taken = true;
    std::optional<std::uint64_t> vote = {};
    std::optional<bool> verdict = {};
    std::string failure = {};
  };

  const Jobs& jobs_;
  std::mutex mutex_;  // guards save_
  std::condition_variable changed_;
  Save save_;
};

}  // namespace mvd::daemon
