#include "gateway/reply_cache.h"

#include <algorithm>

#include "base/scope_exit.h"

namespace mvd::daemon {

static_assert(core::kMostInFlight <= 64);

ReplyCache::ReplyCache(std::shared_ptr<Trail> trail, RemoteCalls& all, std::uint64_t connection)
    : trail_(std::move(trail)),
      inherited_(trail_->begun),
      calls_(all.enrol(connection, inherited_)) {
  if (trail_->has_failed)
    entries_[0].reply = {MVD_UNAVAILABLE, 0, "the daemon died during an earlier part of the call"};
}

core::Reply ReplyCache::run(RemoteClient& client, const core::Frame& frame) {
  const std::uint64_t sequence = frame.sequence;
  const core::Request& request = frame.request;
  constexpr std::memory_order kInOrder = std::memory_order_release;
  const std::uint64_t others = trail_->plain & ~Trail::bit_of(sequence);
  trail_->plain.store(others, kInOrder);
  trail_->has_failed.store(true, kInOrder);
  if (!core::only_reads(request.op)) trail_->latest_change.store(sequence, kInOrder);
  trail_->begun.store(sequence, kInOrder);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const core::Reply& before = entries_[latest_ % entries_.size()].reply;
  core::Reply reply =
      request.is_linked && before.status != MVD_OK ? before : client.run(frame, *calls_);
  if (reply.status != MVD_OK) return reply;
  if (reply.number == 0) trail_->plain.store(others | Trail::bit_of(sequence), kInOrder);
  trail_->has_failed.store(false, kInOrder);
  return reply;
}

// A control request takes effect once by its id, and a barrier by its number.
core::Reply ReplyCache::recall(RemoteClient& client, const core::Frame& frame) const {
  const std::uint64_t sequence = frame.sequence;
  const core::Request& request = frame.request;
  const bool writes = core::writes_table(request.op);
  const bool counts = request.op == core::Op::kTick ||
                      (request.op >= core::Op::kAllreduce && request.op <= core::Op::kRefuse);
  if (!writes && !counts && (!core::reads_table(request.op) || trail_->latest_change < sequence))
    return client.run(frame, *calls_);
  if (inherited_ - sequence < core::kMostInFlight && outputs_.empty() &&
      (trail_->plain & Trail::bit_of(sequence)) != 0)
    return {};
  return {MVD_UNAVAILABLE, 0,
          std::string("the daemon died during the call") +
              (writes ? "; the outcome of the write is unknown" : "")};
}

core::Reply ReplyCache::settle(RemoteClient& client, core::Frame& frame) {
  const std::uint64_t sequence = frame.sequence;
  core::Request& request = frame.request;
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
    calls_->begin_request();
    const core::ScopeExit end([&] { calls_->end_request(frame); });
    entry = {sequence, sequence > inherited_ ? run(client, frame) : recall(client, frame)};
    latest_ = sequence;
    return entry.reply;
  }
  if (entry.sequence == sequence &&
      (outputs_.empty() || are_outputs_kept || entry.reply.status != MVD_OK))
    return entry.reply;
  outputs_of_ = 0;
  // A read may run again, unless it would see what was sent after it.
  if (core::only_reads(request.op) && trail_->latest_change < sequence)
    return client.run(frame, *calls_);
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
