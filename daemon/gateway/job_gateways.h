#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "gateway/gateway.h"

namespace mvd::daemon {

// The ports that local clients have asked for, each for as long as it or its job has a client.
// Any thread may call it.
class JobGateways {
 public:
  // It opens those of an earlier daemon again.
  explicit JobGateways(Service& service);

  // The reply has the address and the token.
  core::Json open(const std::string& job, const control::Listen& listen);
  void close_unused();

  // Nothing unless that job has asked for a port with that number.
  static std::optional<core::Token> token_at(const Journal& journal, const std::string& job,
                                             std::uint16_t port);

 private:
  struct Entry {
    Entry(Service& service, std::string id, const core::HostPort& where, core::Token token)
        : job(std::move(id)), gateway(service, where, std::move(token)) {}
    std::string job;
    Gateway gateway;
    bool is_adopted = false;
  };

  Service& service_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace mvd::daemon
