#include "cluster/changes.h"

#include "base/error.h"

namespace mvd::core {

Changes::Changes(const Peer& daemon, const control::Changes& request, const WaitLimit& limit,
                 std::uint64_t bytes)
    : daemon_(&daemon), blocks_(request.objects.size()) {
  // The daemon says what holds it up, so it must get to answer.
  WaitLimit patience = stretched(limit, bytes);
  patience.seconds += 3 * request.seconds + request.lease / 1000.0 + 1;
  reply_ = daemon.ask(request, patience);
  reply_.body.get_to<ChangesReply>(*this);
  require(objects.size() == blocks_.size());
}

void Changes::require(bool holds) const {
  if (!holds) fail(MVD_MISMATCH, "{} has sent malformed changes", daemon_->name);
}

void Changes::fetch(Buffer<std::byte>& memory, const WaitLimit& limit) {
  if (bytes() == 0) return;
  if (reply_.remote) {
    download(reply_, memory, limit);
  } else {
    mapped_.emplace(reply_.descriptors.at(0).get(), bytes(), false);
  }
  reply_.remote.reset();
  reply_.descriptors.clear();
  const std::span<const std::byte> image =
      mapped_ ? std::span(mapped_->data(), mapped_->size()) : std::span(memory);
  for (std::uint64_t at = ChangedBlock::kFirst; at < image.size();) {
    require(sizeof(ChangedBlock) <= image.size() - at);
    const auto* const block = reinterpret_cast<const ChangedBlock*>(&image[at]);
    at += ChangedBlock::size_with(block->bytes);
    if (block->object == ChangedBlock::kVoid) continue;
    require(at <= image.size() && block->object < blocks_.size());
    blocks_[block->object].push_back(block);
  }
}

Changes::Blocks take_blocks(Changes::Blocks& blocks, std::uint64_t bytes) {
  std::size_t count = 0;
  for (std::uint64_t taken = 0; count < blocks.size() && taken < bytes; ++count)
    taken += ChangedBlock::size_with(blocks[count]->bytes);
  return std::exchange(blocks, blocks.subspan(count)).first(count);
}

}  // namespace mvd::core
