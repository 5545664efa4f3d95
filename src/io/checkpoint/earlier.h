#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/checkpoint/stored.h"

namespace mvd::core {

// A save that takes only some objects.
struct PartialSave {
  std::vector<Checkpointed> objects;
  std::optional<std::string> job;
  std::set<std::string> running_jobs;
  bool has_names;
};

// What a save takes from the checkpoint before it: whole objects, and layers to build on.
class EarlierCheckpoint {
 public:
  // Throws if there is one that cannot be read, since nobody knows what replacing it would lose.
  EarlierCheckpoint(const std::filesystem::path& folder, const PartialSave& save);
  // It keeps just those.
  EarlierCheckpoint(const std::filesystem::path& folder, const std::vector<Checkpointed>& wanted);

  // Null unless it has that object, in pieces that are sound.
  [[nodiscard]] const ManifestEntry* find_sound(const Checkpointed& id) const;
  [[nodiscard]] std::uint64_t bytes_of(const Layer& layer) const {
    return stored_->piece_of(layer).bytes();
  }
  // Gives its piece a name in the folder. False if the file system has no hard links.
  [[nodiscard]] bool link(const Layer& layer, const std::filesystem::path& folder) const;

  [[nodiscard]] std::vector<const ManifestEntry*> kept() const;
  // For the new manifest.
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  // Appends its frames, and throws unless those are intact.
  [[nodiscard]] std::vector<Layer> copy_to(FrameWriter& file, const ManifestEntry& entry) const;

  // On NFS, a file that is replaced while open stays under another name.
  void close() { stored_.reset(); }

 private:
  void open(const std::filesystem::path& folder);
  void choose(const PartialSave& save);
  void note_save(const PartialSave& save);

  std::optional<StoredCheckpoint> stored_;
  Manifest manifest_;
  std::map<std::pair<std::string, std::string>, std::size_t> places_;  // by name and job
  std::vector<std::size_t> kept_;  // places in the manifest, rising
};

}  // namespace mvd::core
