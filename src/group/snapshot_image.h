// A snapshot in memory: an image's header; where each part starts and ends; and the parts, each
// starting a cache line. The first is the global one, and then each rank has one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace mvd::core {

class SnapshotLayout {
 public:
  explicit SnapshotLayout(std::span<const std::uint64_t> part_bytes);

  [[nodiscard]] std::uint64_t bytes() const { return edges_.back(); }
  [[nodiscard]] std::uint64_t start_of(std::size_t part) const { return edges_.at(2 * part); }
  // Writes all but the parts.
  void format(std::byte* image) const;

 private:
  std::vector<std::uint64_t> edges_;
};

// Throws if they do not lie inside the image.
std::vector<std::span<std::byte>> snapshot_parts(std::span<std::byte> image);

}  // namespace mvd::core
