#include "group/snapshot_image.h"

#include <boost/align/align_up.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "matrix/batch.h"

namespace mvd::core {

SnapshotLayout::SnapshotLayout(std::span<const std::uint64_t> part_bytes) {
  std::uint64_t end = sizeof(ImageHeader) + 2 * part_bytes.size() * sizeof end;
  for (const std::uint64_t bytes : part_bytes) {
    if (bytes > kMaxTableBytes || end > kMaxTableBytes)
      fail(MVD_LIMIT, "the snapshot is past the limit of 64 TiB");
    edges_.push_back(boost::alignment::align_up(end, 64));
    edges_.push_back(end = edges_.back() + bytes);
  }
}

void SnapshotLayout::format(std::byte* image) const {
  auto* const header = new (image) ImageHeader{.slots = edges_.size() / 2};
  std::ranges::copy(edges_, reinterpret_cast<std::uint64_t*>(header + 1));
}

std::vector<std::span<std::byte>> snapshot_parts(std::span<std::byte> image) {
  const auto* const header = reinterpret_cast<const ImageHeader*>(image.data());
  const auto* const edges = reinterpret_cast<const std::uint64_t*>(header + 1);
  const std::uint64_t count = header->slots;
  const auto require = [](bool holds) {
    if (!holds) fail(MVD_MISMATCH, "the snapshot's header is damaged");
  };
  require(count <= (image.size() - sizeof *header) / (2 * sizeof *edges));
  std::vector<std::span<std::byte>> parts;
  for (std::uint64_t part = 0; part < count; ++part) {
    const std::uint64_t start = edges[2 * part];
    const std::uint64_t end = edges[2 * part + 1];
    require(start <= end && end <= image.size());
    parts.push_back(image.subspan(start, end - start));
  }
  return parts;
}

}  // namespace mvd::core
