#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/checkpoint/manifest.h"

namespace mvd::core {

// A save that takes only some objects.
struct PartialSave {
  std::vector<Checkpointed> objects;
  std::optional<std::string> job;
  std::set<std::string> running_jobs;
  bool has_names;
};

// What such a save keeps of the checkpoint that its folder has.
class EarlierCheckpoint {
 public:
  // Throws if there is one that cannot be read, since nobody knows what replacing it would lose.
  EarlierCheckpoint(const std::filesystem::path& path, const PartialSave& save);
  // It keeps just those.
  EarlierCheckpoint(const std::filesystem::path& path, const std::vector<Checkpointed>& wanted);

  // Of the objects that are kept.
  [[nodiscard]] Json descriptions() const;
  [[nodiscard]] std::uint64_t bytes() const;
  // For the new manifest.
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }

  // Appends their frames, and throws unless those are intact. `wrote` gets from 0 to 1.
  void copy_to(FrameWriter& file, const Progress& wrote);

 private:
  void open(const std::filesystem::path& path);
  void choose(const PartialSave& save);
  void note_save(const PartialSave& save);

  std::optional<FrameReader> file_;
  Manifest manifest_;
  std::vector<std::size_t> kept_;  // places in the manifest, rising
};

}  // namespace mvd::core
