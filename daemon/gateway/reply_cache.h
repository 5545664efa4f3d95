#pragma once

#include <array>
#include <mutex>

#include "base/buffer.h"
#include "gateway/remote_client.h"
#include "transport/exchange.h"
#include "transport/frames.h"

namespace mvd::daemon {

// What came of a connection's latest requests, so that one which is sent again does not run again.
// Any thread may call it.
class ReplyCache {
 public:
  // It goes on from where the trail has got.
  ReplyCache(std::shared_ptr<Trail> trail, RemoteCalls& all, std::uint64_t connection);

  [[nodiscard]] ConnectionCalls& calls() const { return *calls_; }

  // Runs the request unless it has run, and sends the reply.
  void answer(RemoteClient& client, core::Frame& frame, core::Stream& stream,
              const core::WaitLimit& limit);

  // For a connection that has been gone for long. Its replies stay, since a stopped client may
  // come back.
  void free_outputs();

 private:
  core::Reply settle(RemoteClient& client, core::Frame& frame);
  core::Reply run(RemoteClient& client, const core::Frame& frame);
  core::Reply recall(RemoteClient& client, const core::Frame& frame) const;

  struct Entry {
    std::uint64_t sequence = 0;
    core::Reply reply;
  };

  const std::shared_ptr<Trail> trail_;
  const std::uint64_t inherited_;  // requests up to this one came to an earlier daemon
  const std::shared_ptr<ConnectionCalls> calls_;
  std::mutex mutex_;  // guards the rest
  std::array<Entry, core::kMostInFlight> entries_;
  std::uint64_t latest_ = 0;
  core::Buffer<std::byte> outputs_;
  std::uint64_t outputs_of_ = 0;  // the request that they belong to, if any
};

// A connection keeps at most so much memory for inputs, and as much for outputs, between requests.
inline constexpr std::size_t kKeptFrameBytes = 2 << 20;

}  // namespace mvd::daemon
