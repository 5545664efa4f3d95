#pragma once

#include <list>
#include <mutex>
#include <string>

#include "gateway/gateway.h"

namespace mvd::daemon {

// The ports that local clients have asked for, each for as long as it or its job has a client.
// Any thread may call it.
class JobGateways {
 public:
  explicit JobGateways(Service& service) : service_(service) {}

  // The reply has the address and the token.
  core::Json open(const std::string& job, const control::Listen& listen) {
    const std::string& host = listen.host;
    const std::string& token = listen.token;
    const std::lock_guard lock(mutex_);
    auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.job == job && entry.gateway.address().host == host &&
             entry.gateway.token().is_plain() == listen.plain &&
             (token.empty() || token == entry.gateway.token().secret());
    });
    if (found == entries_.end()) {
      const std::string secret = token.empty() ? core::Token::fresh().secret() : token;
      found = entries_.emplace(found, service_, job, host,
                               core::Token(secret, "the job's token", listen.plain));
    }
    return {{"address", found->gateway.address().text()},
            {"token", found->gateway.token().secret()}};
  }

  void close_unused() {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([&](const Entry& entry) {
      return !service_.jobs().has_clients(entry.job) && !entry.gateway.has_clients();
    });
  }

 private:
  struct Entry {
    Entry(Service& service, std::string id, const std::string& host, core::Token token)
        : job(std::move(id)), gateway(service, {host, 0}, std::move(token)) {}
    std::string job;
    Gateway gateway;
  };

  Service& service_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace mvd::daemon
