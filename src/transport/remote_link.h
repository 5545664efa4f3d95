// The asking side of the TCP protocol.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/per_process.h"
#include "protocol/request.h"
#include "transport/channel.h"
#include "transport/stream.h"
#include "transport/token.h"

namespace mvd::core {

// How long a daemon keeps a client whose connections have all ended, in case it comes back.
inline constexpr double kGraceSeconds = 2;

// A numbered series of requests, which outlives any one connection. For one thread at a time.
class Connection {
 public:
  Connection();
  ~Connection() { disconnect(); }

  // A forked child closes the socket, so that the daemon sees this process end.
  Stream& connect(Descriptor socket, std::string peer);
  void disconnect();

  [[nodiscard]] Stream& stream() { return *stream_; }
  [[nodiscard]] bool is_connected() const { return stream_.has_value(); }
  [[nodiscard]] std::uint64_t number() const { return number_; }
  std::uint64_t next_sequence() { return ++sequence_; }
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }

 private:
  const std::uint64_t number_;
  std::uint64_t sequence_ = 0;
  std::optional<Stream> stream_;
};

// One daemon, reached over TCP. Any thread may call it, and so may a forked child, which becomes a
// client of its own with its parent's handles.
class RemoteLink : public std::enable_shared_from_this<RemoteLink> {
 public:
  RemoteLink(HostPort where, Token token, control::Hello hello, const WaitLimit& limit);
  ~RemoteLink();

  // These throw the daemon's error. What it lends comes as the message's `remote`.
  Message ask(control::Request request, const WaitLimit& limit);
  Reply call(const Request& request, const WaitLimit& limit);

  // For what needs no answer. A child that has not spoken yet has nothing to tell.
  void tell(const Request& request) noexcept;

  std::unique_ptr<Connection> lease(const WaitLimit& limit);
  void give_back(std::unique_ptr<Connection> connection);
  // For a connection that is out of step. It stays open until there is another, or we would count
  // as dead.
  void abandon(std::unique_ptr<Connection> connection);
  // The same, if that is no fault of the daemon's.
  void replace(std::unique_ptr<Connection> connection);
  // Throws MVD_STALE if the daemon has other memory, or has forgotten us.
  void reconnect(Connection& connection, const WaitLimit& limit);

  // Whether that has been found.
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  // Unless the daemon has said farewell, a successor may go on where it has left off.
  [[nodiscard]] bool may_come_back() const { return !has_said_farewell_; }
  void note_error(const Error& error);

  [[nodiscard]] const std::string& name() const { return name_; }
  // The instance of the daemon's memory, its socket, and what tells it from others across restarts.
  [[nodiscard]] const Json& welcome() const { return welcome_; }

 private:
  struct ProcessState;

  ProcessState& state(const WaitLimit& limit);
  Json connect(Connection& connection, control::Connect greeting, const WaitLimit& limit) const;
  Stream& open_stream(Connection& connection, const WaitLimit& limit) const;

  const HostPort where_;
  const std::string name_;
  const Token token_;
  control::Hello hello_;
  Json welcome_;
  std::atomic<std::uint64_t> ancestor_ = 0;  // the client whose handles a forked child gets
  mutable std::atomic<bool> has_ended_ = false;
  std::atomic<bool> has_said_farewell_ = false;
  PerProcess<ProcessState> state_;
};

// Something that a daemon keeps for this client until this is destroyed.
class RemoteHandle {
 public:
  RemoteHandle(std::shared_ptr<RemoteLink> link, std::uint64_t number)
      : link_(std::move(link)), number_(number) {}
  RemoteHandle(const RemoteHandle&) = delete;
  RemoteHandle& operator=(const RemoteHandle&) = delete;
  ~RemoteHandle() { link_->tell({.op = Op::kRelease, .handle = number_}); }

  [[nodiscard]] RemoteLink& link() const { return *link_; }
  [[nodiscard]] std::uint64_t number() const { return number_; }

 private:
  const std::shared_ptr<RemoteLink> link_;
  const std::uint64_t number_;
};

}  // namespace mvd::core
