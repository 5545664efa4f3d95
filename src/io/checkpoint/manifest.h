// The frame that lists a checkpoint's objects, and says where their layers are.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/frames.h"
#include "io/checkpoint/images.h"

namespace mvd::core {

void to_json(Json& json, const Layer& layer);
void from_json(const Json& json, Layer& layer);

struct ManifestEntry {
  // Throws unless it describes an object.
  explicit ManifestEntry(Json fields);

  [[nodiscard]] std::uint64_t stored_bytes() const;

  Json description;
  Checkpointed id;
  std::string kind;
  Spec spec{};
  std::optional<KeyHistory> history;  // of a keyed table, unless it is from version 1
  std::optional<ImagePlan> image;
  std::uint64_t bytes;        // in memory
  std::vector<Layer> layers;  // the oldest first
  // For the next save: how far the layers go on each daemon, and Captured's fingerprint.
  std::vector<control::Cursor> cursors;
  std::uint64_t fingerprint;
};

// The names that a job's save with no names took, which are all that its restore with none takes.
struct JobSave {
  std::string job;
  std::set<std::string> names;
};

struct Manifest {
  std::vector<ManifestEntry> entries;
  // Empty unless a save added one job's objects to those of others.
  std::string latest_job;
  std::vector<JobSave> saves;  // the latest last
};

Manifest read_manifest(const Piece& piece);
// With these descriptions in place of the entries of `rest`.
std::string manifest_text(Json descriptions, const Manifest& rest);

}  // namespace mvd::core
