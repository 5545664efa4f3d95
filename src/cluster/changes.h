#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cluster/cluster.h"
#include "cluster/lent_image.h"
#include "protocol/changes.h"

namespace mvd::core {

// What one daemon has answered to control::Changes.
class Changes : public ChangesReply {
 public:
  // `bytes` is as much as the daemon may have to go through. Over TCP the blocks are put in
  // `memory`, which is faster for having been used before.
  Changes(const Peer& daemon, const control::Changes& request, const WaitLimit& limit,
          std::uint64_t bytes, Buffer<std::byte>& memory);

  using Blocks = std::span<const ChangedBlock* const>;
  [[nodiscard]] Blocks blocks_of(std::size_t object) const { return blocks_.at(object); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  std::uint64_t bytes_ = 0;
  std::optional<Mapping> mapped_;
  std::vector<std::vector<const ChangedBlock*>> blocks_;
};

}  // namespace mvd::core
