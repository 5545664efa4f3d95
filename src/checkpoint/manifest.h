// A checkpoint's first frame, which lists its objects.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/frames.h"
#include "checkpoint/images.h"

namespace mvd::core {

struct ManifestEntry {
  // Throws unless it describes an object.
  explicit ManifestEntry(Json fields);

  Json description;
  Checkpointed id;
  std::string kind;
  Spec spec{};
  std::optional<ImagePlan> image;
  std::uint64_t bytes;  // in memory
};

struct Manifest {
  std::vector<ManifestEntry> entries;
  // Empty unless a save added one job's objects to those of others.
  std::string latest_job;
};

Manifest read_manifest(FrameReader& file);
void write_manifest(FrameWriter& file, Json descriptions, const std::string& latest_job);

}  // namespace mvd::core
