#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recovery/journal.h"
#include "shm/control.h"

namespace mvd::daemon {

// The segments that one daemon and its successors have made, as another process finds them.
class Leftover {
 public:
  // Those whose names begin with `prefix`. Segments with no name in /dev/shm are found only where
  // some process has them open, which takes a look at every one of the user's.
  enum class Search : bool { kNamed, kEverywhere };
  static std::vector<Leftover> find(std::string_view prefix, Search search);

  // No descriptor if it is not there, or no longer.
  [[nodiscard]] core::Descriptor open(const std::string& id) const;
  // Null unless there is a control segment of this release's layout.
  [[nodiscard]] core::ControlPage* control_page();
  [[nodiscard]] std::optional<Journal::Contents> read_journal() const;
  [[nodiscard]] std::vector<std::string> ids() const;

  // Keeps other processes from adopting or freeing the segments, for as long as this lives.
  [[nodiscard]] bool try_lock();

  // Makes all handles stale, and removes the segments.
  void free();
  void remove(const std::string& id);
  // So that ids() no longer has it.
  void forget(const std::string& id) { places_.erase(id); }

  [[nodiscard]] const std::string& stem() const { return stem_; }
  // "3 segments (1.5 MiB) named mvd.0123.4567.*"
  [[nodiscard]] std::string describe() const;

 private:
  explicit Leftover(std::string stem) : stem_(std::move(stem)) {}

  std::string stem_;
  std::map<std::string, std::vector<std::filesystem::path>> places_;  // by id
  std::optional<core::Mapping> control_;
  core::Descriptor lock_;
};

}  // namespace mvd::daemon
