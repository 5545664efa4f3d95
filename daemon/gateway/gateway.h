#pragma once

#include <memory>

#include "service/service.h"
#include "transport/host_port.h"
#include "transport/token.h"

namespace mvd::daemon {

// Serves over TCP for as long as it lives. One thread accepts connections and challenges them, so a
// handshake costs a socket for a few seconds and no more. One that has the token gets a thread of
// its own, since its calls may wait for a row or for other ranks.
class Gateway {
 public:
  // With port 0, the system chooses one. Throws MVD_CONFLICT if the port is taken.
  Gateway(Service& service, const core::HostPort& where, core::Token token);
  ~Gateway();

  [[nodiscard]] const core::HostPort& address() const;
  // The numeric addresses that its host has come to.
  [[nodiscard]] const std::vector<std::string>& bound() const;
  [[nodiscard]] const core::Token& token() const;
  [[nodiscard]] bool has_clients() const;

 private:
  class Running;
  std::unique_ptr<Running> running_;
};

}  // namespace mvd::daemon
