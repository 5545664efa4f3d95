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
  // `bytes` is as much as the daemon may have to go through.
  Changes(const Peer& daemon, const control::Changes& request, const WaitLimit& limit,
          std::uint64_t bytes);

  // Over TCP the blocks are put in `memory`, which is faster for having been used before. They
  // last until that is used again.
  void fetch(Buffer<std::byte>& memory, const WaitLimit& limit);

  using Blocks = std::span<const ChangedBlock* const>;
  [[nodiscard]] Blocks blocks_of(std::size_t object) const { return blocks_.at(object); }
  [[nodiscard]] std::uint64_t bytes() const { return reply_.body.value("bytes", std::uint64_t{0}); }

 private:
  void require(bool holds) const;

  const Peer* daemon_;
  Message reply_;
  std::optional<Mapping> mapped_;
  std::vector<std::vector<const ChangedBlock*>> blocks_;
};

// Takes the first of the blocks that come to about so many bytes.
Changes::Blocks take_blocks(Changes::Blocks& blocks, std::uint64_t bytes);

}  // namespace mvd::core
