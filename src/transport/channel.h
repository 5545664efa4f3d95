// Control messages on a Unix socket: a 12-byte header (magic, protocol version, length, in host
// order), then JSON. Descriptors travel with the first byte.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/wait.h"
#include "protocol/control.h"

namespace mvd::core {

inline constexpr std::uint32_t kProtocolMagic = 0x6364766d;  // "mvdc"
inline constexpr std::uint32_t kProtocolVersion = 2;

class RemoteHandle;

struct Message {
  Json body = Json::object();
  std::vector<Descriptor> descriptors = {};
  std::shared_ptr<const RemoteHandle> remote = {};  // what a daemon lends over TCP instead
};

class Channel {
 public:
  // `peer` names the other end in errors.
  Channel(Descriptor socket, std::string peer)
      : socket_(std::move(socket)), peer_(std::move(peer)) {}

  // These throw MVD_UNAVAILABLE if the other end hangs up, and MVD_TIMEOUT at the deadline.
  void send(const Message& message, const Wait& wait) const;
  void await_input(const Wait& wait) const;
  [[nodiscard]] Message receive(std::size_t most_bytes, const Wait& wait) const;

  [[nodiscard]] ucred peer_credentials() const;
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] Descriptor release() { return std::move(socket_); }

 private:
  void await(short events, const Wait& wait) const;
  void read(std::span<char> bytes, std::vector<Descriptor>& descriptors, const Wait& wait) const;

  Descriptor socket_;
  std::string peer_;
};

}  // namespace mvd::core
