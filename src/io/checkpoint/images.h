// Sparse matrices, batches and snapshots in a checkpoint: a description, and their arrays in
// frames.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "group/snapshot_image.h"
#include "io/checkpoint/frames.h"
#include "matrix/batch.h"
#include "transport/channel.h"

namespace mvd::core {

// Adds to an object's description what says the sizes of its arrays, and returns those.
Payload describe_image(Json& description, const Json& facts, std::span<std::byte> image);

void write_array_frames(FrameWriter& file, const Payload& arrays);

// The image that a description asks for.
class ImagePlan {
 public:
  explicit ImagePlan(const Json& description);

  [[nodiscard]] std::uint64_t bytes() const {
    return snapshot_ ? snapshot_->bytes() : image_bytes(slots_);
  }
  [[nodiscard]] const Json& facts() const { return facts_; }

  // Throws unless the arrays are fit for use.
  void read(FrameReader& file, std::span<std::byte> image) const;

 private:
  std::vector<SlotRecord> slots_;
  std::optional<SnapshotLayout> snapshot_;
  Json facts_;
};

}  // namespace mvd::core
