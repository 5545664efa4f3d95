#include "cluster/changes.h"

#include <future>

#include "base/error.h"
#include "base/text.h"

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

Cut::Cut(const Cluster& cluster, std::vector<control::Changes> requests, std::uint64_t bytes,
         const std::function<void()>& meet) {
  const std::string id = requests.size() > 1 || meet ? random_token() : "";
  // At once, or the first one's writers would wait while the others catch up.
  std::vector<std::future<Changes>> asked;
  for (control::Changes& request : requests) {
    request.cut = id;
    asked.push_back(std::async(asked.empty() ? std::launch::deferred : std::launch::async,
                               [&, &daemon = cluster.peers()[asked.size()]] {
                                 return Changes(daemon, request, cluster.limit(), bytes);
                               }));
  }
  for (std::future<Changes>& each : asked) changes.push_back(each.get());
  if (meet) meet();
  for (std::size_t daemon = 0; daemon < changes.size(); ++daemon) {
    Changes& own = changes[daemon];
    is_one_moment = is_one_moment && own.is_done;
    if (!own.is_done || id.empty()) continue;
    const Json thawed = cluster.peers()[daemon].ask(control::Thaw{id}, cluster.limit()).body;
    is_one_moment = is_one_moment && thawed.at("held");
    own.paused += std::min(thawed.at("paused").get<double>(), own.lease / 1000.0);
  }
}

// The daemons have just caught up, so the next few tries have less to do.
std::uint32_t Cut::next_lease(int failures) const {
  constexpr int kTriesBeforeGrowing = 3;
  const std::uint32_t lease = std::ranges::max_element(changes, {}, &Changes::lease)->lease;
  const bool has_run_out = !is_one_moment && std::ranges::all_of(changes, &Changes::is_done);
  return has_run_out && failures >= kTriesBeforeGrowing ? 2 * lease : lease;
}

}  // namespace mvd::core
