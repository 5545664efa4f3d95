// A checkpoint's first frame, which lists its objects.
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

struct ManifestEntry {
  // Throws unless it describes an object.
  explicit ManifestEntry(Json fields);

  Json description;
  Checkpointed id;
  std::string kind;
  Spec spec{};
  std::optional<KeyHistory> history;  // of a keyed table, unless it is from version 1
  std::optional<ImagePlan> image;
  std::uint64_t bytes;  // in memory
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

Json history_to_json(const KeyHistory& history);

Manifest read_manifest(FrameReader& file);
// With these descriptions in place of the entries of `rest`.
void write_manifest(FrameWriter& file, Json descriptions, const Manifest& rest);

}  // namespace mvd::core
