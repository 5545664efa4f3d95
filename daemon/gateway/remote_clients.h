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
  // From now on it admits no client and runs no request.
  void stop_serving() { closed_ = true; }
  // Then ends all clients. A successor may take them up.
  void close();

 private:
  using Clock = core::RunningClock;
  struct Connection {
    std::shared_ptr<ReplyCache> replies;
    int socket = -1;
    Clock::time_point seen = Clock::now();
  };
  struct Entry {
    std::shared_ptr<RemoteClient> client;
    std::map<std::uint64_t, Connection> connections = {};
    Clock::time_point seen = Clock::now();
  };

  void serve(core::Stream& stream, core::Frame& frame);
  // False once the daemon is stopping.
  bool await_request(core::Stream& stream, core::Frame& frame,
                     core::Buffer<std::byte>& inputs) const;
  // Whether a client of the job has lost all its connections, and has yet to come back or be ended.
  [[nodiscard]] bool has_absentee(const std::string& job);
  std::uint64_t admit(const control::Connect& connect);
  void enter(const control::Hello& hello, std::uint64_t id, std::uint64_t heir_of);
  [[nodiscard]] std::shared_ptr<RemoteClient> find(std::uint64_t id);
  std::shared_ptr<ReplyCache> attach(std::uint64_t id, const control::Connect& connect, int socket);
  void detach(std::uint64_t id, std::uint64_t connection, int socket);

  Service& service_;
  const std::string identity_;
  MappedTables tables_;
  std::atomic<bool> closed_ = false;

  std::mutex return_mutex_;  // held while a client of an earlier daemon is taken up
  std::mutex sweep_mutex_;   // held until the clients that a sweep has dropped have ended
  std::mutex mutex_;         // guards the rest
  std::map<std::uint64_t, Entry> entries_;
};

}  // namespace mvd::daemon
