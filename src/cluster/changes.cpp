#include "cluster/changes.h"

#include "base/error.h"

namespace mvd::core {

Changes::Changes(const Peer& daemon, const control::Changes& request, const WaitLimit& limit,
                 std::uint64_t bytes, Buffer<std::byte>& memory)
    : blocks_(request.objects.size()) {
  // The daemon says what holds it up, so it must get to answer.
  WaitLimit patience = stretched(limit, bytes);
  patience.seconds += 3 * request.seconds + request.lease / 1000.0 + 1;
  const Message reply = daemon.ask(request, patience);
  reply.body.get_to<ChangesReply>(*this);
  const auto require = [&](bool holds) {
    if (!holds) fail(MVD_MISMATCH, "{} has sent malformed changes", daemon.name);
  };
  require(objects.size() == blocks_.size());
  if (!reply.body.contains("bytes")) return;
  if (reply.remote) {
    download(reply, memory, limit);
  } else {
    mapped_.emplace(reply.descriptors.at(0).get(), reply.body.at("bytes"), false);
  }
  const std::span<const std::byte> image =
      mapped_ ? std::span(mapped_->data(), mapped_->size()) : std::span(memory);
  bytes_ = image.size();
  for (std::uint64_t at = ChangedBlock::kFirst; at < image.size();) {
    require(sizeof(ChangedBlock) <= image.size() - at);
    const auto* const block = reinterpret_cast<const ChangedBlock*>(&image[at]);
    at += ChangedBlock::size_with(block->bytes);
    if (block->object == ChangedBlock::kVoid) continue;
    require(at <= image.size() && block->object < blocks_.size());
    blocks_[block->object].push_back(block);
  }
}

}  // namespace mvd::core
