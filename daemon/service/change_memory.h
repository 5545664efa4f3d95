#pragma once

#include <cstdint>

#include "base/descriptor.h"
#include "shm/mapping.h"

namespace mvd::daemon {

// Where a reply's changes are put. A follower's is used again, since fresh pages measured slower
// than the copying, which must outrun the writers.
class ChangeMemory {
 public:
  explicit ChangeMemory(std::uint64_t bytes);

  [[nodiscard]] const core::Mapping& mapping() const { return mapping_; }
  [[nodiscard]] core::Descriptor lend() const;

  void prepare(std::uint64_t bytes);
  void free_beyond(std::uint64_t bytes);

 private:
  const core::Descriptor file_;
  const core::Mapping mapping_;
  std::uint64_t huge_end_ = core::kHugePageBytes;  // a small reply gets small pages
};

}  // namespace mvd::daemon
