#include "io/checkpoint/stored.h"

namespace mvd::core {

Json verify_checkpoint(const std::filesystem::path& folder, const Progress& progress) {
  const StoredCheckpoint stored(folder);
  std::uint64_t bytes = 0;
  for (const ManifestEntry& entry : stored.manifest().entries) bytes += entry.stored_bytes();
  const FrameReader::Options options = {counting_towards(bytes, progress), 1};
  Json objects = Json::array();
  Buffer<std::byte> payload;
  for (const ManifestEntry& entry : stored.manifest().entries) {
    for (const Layer& layer : entry.layers) {
      for (FrameReader file = stored.read(layer, options); file.begin() > 0; file.read({payload}))
        payload.resize(file.bytes());
    }
    objects.push_back({{"name", entry.id.name},
                       {"job", entry.id.job.empty() ? Json() : Json(entry.id.job)},
                       {"object", entry.kind},
                       {"description", entry.image ? entry.kind : describe(entry.spec)},
                       {"layers", entry.layers.size()},
                       {"bytes", entry.stored_bytes()}});
  }
  return {{"folder", folder.string()},
          {"version", stored.head().version()},
          {"bytes", stored.bytes()},
          {"objects", std::move(objects)}};
}

}  // namespace mvd::core
