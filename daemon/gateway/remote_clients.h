#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "base/running_clock.h"
#include "gateway/remote_client.h"
#include "gateway/reply_cache.h"

namespace mvd::daemon {

// The remote processes and their connections. Any thread may call it.
class RemoteClients {
 public:
  // `identity` tells this daemon from others, across restarts.
  RemoteClients(Service& service, std::string identity)
      : service_(service), identity_(std::move(identity)) {}

  // Answers the requests on a connection whose other end has the token, until it ends.
  void handle(core::Stream& stream) noexcept;

  // Ends the clients that have had no connection for longer than the grace.
  void sweep();
  [[nodiscard]] bool empty();
  // Ends all, and admits no more.
  void close();

 private:
  using Clock = core::RunningClock;
  struct Connection {
    std::shared_ptr<ReplyCache> replies = std::make_shared<ReplyCache>();
    int socket = -1;
    Clock::time_point seen = Clock::now();
  };
  struct Entry {
    std::shared_ptr<RemoteClient> client;
    std::map<std::uint64_t, Connection> connections = {};
    Clock::time_point seen = Clock::now();
  };

  void serve(core::Stream& stream, core::Frame& frame);
  // Whether a client of the job has lost all its connections, and has yet to come back or be ended.
  [[nodiscard]] bool has_absentee(const std::string& job);
  std::uint64_t admit(const control::Connect& connect);
  [[nodiscard]] std::shared_ptr<RemoteClient> find(std::uint64_t id);
  std::shared_ptr<ReplyCache> attach(std::uint64_t id, std::uint64_t connection, int socket);
  void detach(std::uint64_t id, std::uint64_t connection, int socket);

  Service& service_;
  const std::string identity_;
  MappedTables tables_;
  std::atomic<bool> closed_ = false;

  std::mutex sweep_mutex_;  // held until the clients that a sweep has dropped have ended
  std::mutex mutex_;        // guards the rest
  std::map<std::uint64_t, Entry> entries_;
  std::uint64_t serial_ = 0;
};

}  // namespace mvd::daemon
