// What mvd checkpoint and mvd restore do, and the calls of the same names, and a daemon with a
// state folder.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/cut.h"
#include "cluster/publish.h"
#include "io/file.h"

namespace mvd::core {

inline constexpr const char* kCheckpointFile = "checkpoint.mvd";

struct Checkpointed {
  bool operator==(const Checkpointed&) const = default;

  std::string name;
  std::string job;  // empty for the daemon's
};

// A save that each daemon of a cluster makes of its own objects, all at one moment.
struct CommonSave : CommonCut {
  std::uint64_t cut;  // a random number
};

struct CheckpointOptions {
  [[nodiscard]] const std::string& saved_name(const std::string& name) const {
    const auto found = saved_names.find(name);
    return found != saved_names.end() ? found->second : name;
  }
  // For each of `names`, by its name in the folder. Throws if two have the same.
  [[nodiscard]] std::map<std::string, std::string> by_saved_name() const;

  std::vector<std::string> names = {};                  // none for all
  std::map<std::string, std::string> saved_names = {};  // in the folder, where those differ
  // Saving takes this job's objects and no other's. Restoring gives it its own or else those of the
  // job that saved last. With none, every job's are saved, and go back to a job of the same id.
  std::optional<std::string> job = {};
  // With no names, saving takes only what the job has created or opened, if there is any such.
  bool only_used = false;
  std::set<std::string> known_used = {};  // perhaps on an earlier daemon
  // A daemon's own may be empty, or hold single shards. Of a user, that would be a slip that
  // replaces a good checkpoint.
  bool is_daemons_own = false;
  const CommonSave* common = nullptr;
  // The checkpoint that a save builds on, if not that of its own folder.
  std::filesystem::path earlier_folder = {};
  // For a save of everything: these are not read, but kept as that one has them.
  std::vector<Checkpointed> unreadable = {};
  // False where calls cannot end. The instant may then fall inside one, as a kill may.
  bool awaits_calls = true;
  // How much memory a daemon may take for the changes that came during the save; 0 for its choice.
  std::uint64_t most_changes = 0;
  Progress progress = {};
  unsigned threads = 1;
};

// Those that it has as a state folder, the oldest first.
std::vector<std::filesystem::path> numbered_checkpoints(const std::filesystem::path& folder);
// Throws if it is a state folder, which holds checkpoints and is none.
void check_not_state_folder(const std::filesystem::path& folder);

// Both return the objects that they took. A save with names or for a job keeps the folder's other
// objects; one of everything replaces them all.
std::vector<Checkpointed> checkpoint(const DaemonLink& given, const std::filesystem::path& folder,
                                     const CheckpointOptions& options);
std::vector<Checkpointed> restore(const DaemonLink& link, const std::filesystem::path& folder,
                                  const CheckpointOptions& options);

// What a checkpoint has, once all its checksums have been found right.
Json verify_checkpoint(const std::filesystem::path& folder, const Progress& progress);
// With its pieces. Whatever else the folder has stays.
void remove_checkpoint(const std::filesystem::path& folder);

}  // namespace mvd::core
