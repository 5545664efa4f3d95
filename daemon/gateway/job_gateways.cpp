#include "gateway/job_gateways.h"

#include <spdlog/spdlog.h>

#include "recovery/records.h"

namespace mvd::daemon {
namespace {

core::Token token_of(const core::Json& port) {
  return core::Token(port.at("token"), "the job's token", port.at("plain"));
}

}  // namespace

JobGateways::JobGateways(Service& service) : service_(service) {
  const core::Json ports = service.journal().starting_with(record::kPort);
  for (const auto& [address, port] : ports.items()) {
    try {
      entries_.emplace_back(service, port.at("job"), core::HostPort::parse(address), token_of(port))
          .is_adopted = true;
    } catch (const core::Error& error) {
      spdlog::error("the remote workers of job {} cannot come back: {}", port.at("job").dump(),
                    error.what());
      service.journal().note(change_of(record::kPort + address, nullptr));
    }
  }
}

core::Json JobGateways::open(const std::string& job, const control::Listen& listen) {
  const std::string& token = listen.token;
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.job == job && entry.gateway.address().host == listen.host &&
           entry.gateway.token().is_plain() == listen.plain &&
           (token.empty() || token == entry.gateway.token().secret());
  });
  if (found == entries_.end()) {
    const core::Json port = {{"job", job},
                             {"token", token.empty() ? core::Token::fresh().secret() : token},
                             {"plain", listen.plain}};
    found = entries_.emplace(found, service_, job, core::HostPort{listen.host, 0}, token_of(port));
    service_.journal().note(change_of(record::kPort + found->gateway.address().text(), port));
  }
  return {{"address", found->gateway.address().text()}, {"token", found->gateway.token().secret()}};
}

void JobGateways::close_unused() {
  const std::lock_guard lock(mutex_);
  const Jobs& jobs = service_.jobs();
  entries_.remove_if([&](const Entry& entry) {
    if (jobs.has_clients(entry.job) || entry.gateway.has_clients() ||
        (entry.is_adopted && jobs.is_held(entry.job)))
      return false;
    service_.journal().note(change_of(record::kPort + entry.gateway.address().text(), nullptr));
    return true;
  });
}

std::optional<core::Token> JobGateways::token_at(const Journal& journal, const std::string& job,
                                                 std::uint16_t port) {
  const core::Json ports = journal.starting_with(record::kPort);
  for (const auto& [address, known] : ports.items()) {
    if (known.at("job") == job && core::HostPort::parse(address).port == port)
      return token_of(known);
  }
  return std::nullopt;
}

}  // namespace mvd::daemon
