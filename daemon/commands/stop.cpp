#include <mvd/mvd.h>

#include "base/text.h"
#include "cluster/cluster.h"
#include "commands/commands.h"

namespace mvd::daemon {
namespace {

// Only its own user, on its own machine, can stop a daemon.
std::vector<std::string> sockets_of(const core::Address& address) {
  if (address.hosts.empty()) return {address.path};
  const core::Cluster cluster(address, {.hello = {{"job", "mvd-command"}, {"worker", false}},
                                        .limit = {.seconds = core::default_timeout()}});
  std::vector<std::string> sockets;
  for (const core::Peer& peer : cluster.peers()) {
    if (!peer.local)
      core::fail(MVD_INVALID, "{} is not on this machine; run mvd stop there", peer.name);
    sockets.push_back(peer.local->path());
  }
  return sockets;
}

void stop_daemon(const std::string& socket) {
  core::Wait wait({.seconds = core::default_timeout()});
  const core::Channel channel = core::send_request(socket, {{"op", "stop"}}, wait);
  if (core::receive_reply(channel, wait).body.value("saves", false))
    wait = core::Wait({.seconds = MVD_FOREVER});
  core::receive_reply(channel, wait);  // how it went
  channel.await_input(wait);           // the daemon's end closes when its process ends
}

}  // namespace

int stop(const QueryOptions& options) {
  for (const std::string& socket : sockets_of(core::resolve_address(options.socket)))
    stop_daemon(socket);
  return 0;
}

}  // namespace mvd::daemon
