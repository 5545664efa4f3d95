#pragma once

#include <deque>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "support/process.h"

namespace mvd::test {

// A port of the system's choice. It refuses connections until somebody listens: another socket can
// still bind it by number, but the system never picks it again.
struct LoopbackPort {
  explicit LoopbackPort(bool six = false);

  core::Descriptor socket;
  std::uint16_t number;
};

// A daemon that listens on a loopback port of the system's choice. The port stays reserved while
// the daemon is down, or another test's daemon could be given it.
class ListeningDaemon {
 public:
  // Unless it `is_mapped`, its socket is covered by a file, so that it is as if on another machine.
  ListeningDaemon(std::string socket, bool is_mapped, Words flags = {},
                  std::string host = "127.0.0.1");
  ~ListeningDaemon();

  // At the same port. One that still runs is killed.
  void restart();
  // Kills it, and takes its memory away as a reboot would.
  void lose();
  // By SIGTERM; expects it to end well.
  void stop();

  [[nodiscard]] Child& child() { return program_->child(); }
  [[nodiscard]] std::uint16_t port() const { return port_.number; }
  [[nodiscard]] std::string host_port() const { return host_ + ":" + std::to_string(port()); }
  [[nodiscard]] std::string address() const { return "tcp://" + host_port(); }

 private:
  const std::string socket_;
  const bool is_mapped_;
  const Words flags_;
  const std::string host_;
  const LoopbackPort port_;
  std::optional<Program> program_;
};

// Of daemons, or of their relays.
std::string address_of(const auto& hosts) {
  std::string address;
  for (const auto& host : hosts) address += (address.empty() ? "tcp://" : ",") + host.host_port();
  return address;
}

}  // namespace mvd::test
