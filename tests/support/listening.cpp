#include "support/listening.h"

#include <csignal>

#include "support/sandbox.h"

namespace mvd::test {

ListeningDaemon::ListeningDaemon(std::string socket, bool is_mapped, Words flags, std::string host)
    : socket_(std::move(socket)),
      is_mapped_(is_mapped),
      flags_(std::move(flags)),
      host_(std::move(host)) {
  restart();
}

ListeningDaemon::~ListeningDaemon() {
  if (child().running()) stop();
}

void ListeningDaemon::restart() {
  Words command = {built("mvd"), "serve", "--socket", socket_, "--listen", host_port()};
  command.insert(command.end(), flags_.begin(), flags_.end());
  program_.emplace(command);
  const auto serves = [&] { return program_->err().find("serving") != std::string::npos; };
  if (!eventually([&] { return serves() || !child().running(); }) || !serves())
    throw std::runtime_error("the daemon did not start: " + program_->err());
  const std::string log = program_->err();
  port_ =
      static_cast<std::uint16_t>(std::stoi(log.substr(log.find(host_ + ":") + host_.size() + 1)));
  if (!is_mapped_) std::filesystem::remove(socket_);
}

void ListeningDaemon::stop() {
  child().signal(SIGCONT);
  child().signal(SIGTERM);
  EXPECT_TRUE(ended(program_->finish(), 0));
}

std::string address_of(const std::deque<ListeningDaemon>& daemons) {
  std::string address;
  for (const ListeningDaemon& daemon : daemons)
    address += (address.empty() ? "tcp://" : ",") + daemon.host_port();
  return address;
}

}  // namespace mvd::test
