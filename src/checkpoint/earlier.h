#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"

namespace mvd::core {

// A save that takes only some objects.
struct PartialSave {
  std::vector<Checkpointed> objects;
  std::optional<std::string> job;
  std::set<std::string> running_jobs;
};

// What such a save keeps of the checkpoint that its folder has. By default, nothing.
class EarlierCheckpoint {
 public:
  EarlierCheckpoint() = default;
  // Throws if there is one that cannot be read, since nobody knows what replacing it would lose.
  EarlierCheckpoint(const std::filesystem::path& path, const PartialSave& save);

  // Of the objects that are kept.
  [[nodiscard]] Json descriptions() const;
  [[nodiscard]] std::uint64_t bytes() const;
  // For the new manifest.
  [[nodiscard]] const std::string& latest_job() const { return manifest_.latest_job; }

  // Appends their frames, and throws unless those are intact. `wrote` gets from 0 to 1.
  void copy_to(FrameWriter& file, const Progress& wrote);

 private:
  void choose(const PartialSave& save);

  std::optional<FrameReader> file_;
  Manifest manifest_;
  std::vector<std::size_t> kept_;  // places in the manifest, rising
};

}  // namespace mvd::core
