// What mvd checkpoint and mvd restore do, and the calls of the same names, and a daemon with a
// state folder.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/publish.h"
#include "io/file.h"

namespace mvd::core {

inline constexpr const char* kCheckpointFile = "checkpoint.mvd";

struct Checkpointed {
  bool operator==(const Checkpointed&) const = default;

  std::string name;
  std::string job;  // empty for the daemon's
};

struct CheckpointOptions {
  std::vector<std::string> names = {};  // none for all
  // Saving takes this job's objects and no other's. Restoring gives it its own or else those of the
  // job that saved last. With none, every job's are saved, and go back to a job of the same id.
  std::optional<std::string> job = {};
  // With no names, saving takes only what the job has created or opened, if there is any such.
  bool only_used = false;
  std::set<std::string> known_used = {};  // perhaps on an earlier daemon
  // A daemon's own may be empty, or hold single shards. Of a user, that would be a slip that
  // replaces a good checkpoint.
  bool is_daemons_own = false;
  // For a save of everything: these are not read, but copied from the checkpoint in
  // `earlier_folder`, if that has them.
  std::vector<Checkpointed> unreadable = {};
  std::filesystem::path earlier_folder = {};
  Progress progress = {};
  unsigned threads = 1;
};

// Throws if it is a state folder, which holds checkpoints and is none.
void check_not_state_folder(const std::filesystem::path& folder);

// Both return the objects that they took. A save with names or for a job keeps the folder's other
// objects; one of everything replaces them all.
std::vector<Checkpointed> checkpoint(const DaemonLink& link, const std::filesystem::path& folder,
                                     const CheckpointOptions& options);
std::vector<Checkpointed> restore(const DaemonLink& link, const std::filesystem::path& folder,
                                  const CheckpointOptions& options);

}  // namespace mvd::core
