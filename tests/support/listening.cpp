#include "support/listening.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <fstream>

#include "base/error.h"
#include "support/sandbox.h"
#include "transport/discovery.h"

namespace mvd::test {

LoopbackPort::LoopbackPort(bool six) {
  sockaddr_in where4{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  sockaddr_in6 where6{AF_INET6, 0, 0, in6addr_loopback, 0};
  auto* where = six ? reinterpret_cast<sockaddr*>(&where6) : reinterpret_cast<sockaddr*>(&where4);
  socklen_t size = six ? sizeof where6 : sizeof where4;
  socket = core::Descriptor(::socket(where->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  core::checked(setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "reuse");
  core::checked(bind(socket.get(), where, size), "bind");
  core::checked(getsockname(socket.get(), where, &size), "getsockname");
  number = ntohs(six ? where6.sin6_port : where4.sin_port);
}

ListeningDaemon::ListeningDaemon(std::string socket, bool is_mapped, Words flags, std::string host)
    : socket_(std::move(socket)),
      is_mapped_(is_mapped),
      flags_(std::move(flags)),
      host_(std::move(host)),
      port_(host_.starts_with('[')) {
  restart();
}

ListeningDaemon::~ListeningDaemon() {
  if (child().running()) stop();
  lose();
}

void ListeningDaemon::restart() {
  Words command = {built("mvd"), "serve", "--socket", socket_, "--listen", host_port()};
  command.insert(command.end(), flags_.begin(), flags_.end());
  if (!is_mapped_) std::filesystem::remove(socket_);
  program_.emplace(command);
  const auto serves = [&] { return program_->err().find("serving") != std::string::npos; };
  if (!eventually([&] { return serves() || !child().running(); }) || !serves())
    throw std::runtime_error("the daemon did not start: " + program_->err());
  if (is_mapped_) return;
  // It would make a socket that is merely missing again.
  std::ofstream(socket_ + ".new").close();
  std::filesystem::rename(socket_ + ".new", socket_);
}

void ListeningDaemon::lose() {
  child().kill();
  for (const auto& file : core::shared_files(core::segment_prefix(socket_)))
    std::filesystem::remove(file);
}

void ListeningDaemon::stop() {
  child().signal(SIGCONT);
  child().signal(SIGTERM);
  EXPECT_TRUE(ended(program_->finish(), 0));
}

}  // namespace mvd::test
