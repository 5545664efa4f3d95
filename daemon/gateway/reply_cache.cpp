#include "gateway/reply_cache.h"

#include <algorithm>

namespace mvd::daemon {

core::Reply ReplyCache::settle(RemoteClient& client, core::Frame& frame) {
  auto& [sequence, request] = frame;
  const std::size_t kept_bytes = outputs_.size();
  core::place_outputs(request, outputs_);
  const bool are_outputs_kept = outputs_of_ == sequence && outputs_.size() == kept_bytes;
  outputs_of_ = sequence;
  Entry& entry = entries_[sequence % entries_.size()];
  if (sequence > latest_) {
    if (const Entry& lender = entries_[request.words[0] % entries_.size()];
        request.op == core::Op::kRelease && request.words[0] != 0 &&
        lender.sequence == request.words[0])
      request.handle = lender.reply.number;
    const core::Reply& before = entries_[latest_ % entries_.size()].reply;
    const bool is_skipped = request.is_linked && before.status != MVD_OK;
    entry = {sequence, is_skipped ? before : client.run(request)};
    latest_ = sequence;
    if (!core::only_reads(request.op)) latest_change_ = sequence;
    return entry.reply;
  }
  if (entry.sequence == sequence &&
      (outputs_.empty() || are_outputs_kept || entry.reply.status != MVD_OK))
    return entry.reply;
  outputs_of_ = 0;
  // A read may run again, unless it would see what was sent after it.
  if (core::only_reads(request.op) && latest_change_ < sequence) return client.run(request);
  return {MVD_UNAVAILABLE, 0,
          "the call was carried out, but the connection broke and its result is lost"};
}

void ReplyCache::answer(RemoteClient& client, core::Frame& frame, core::Stream& stream,
                        const core::WaitLimit& limit) {
  const std::lock_guard lock(mutex_);
  core::write_reply(stream, frame, settle(client, frame), limit);
  if (outputs_.size() <= kKeptFrameBytes) return;
  outputs_ = {};
  outputs_of_ = 0;
}

void ReplyCache::free_outputs() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  outputs_ = {};
  outputs_of_ = 0;
}

}  // namespace mvd::daemon
