#include <mvd/mvd.h>
#include <spdlog/spdlog.h>

#include "base/text.h"
#include "commands/query.h"
#include "io/file.h"
#include "recovery/remains.h"
#include "service/endpoint.h"
#include "transport/discovery.h"

namespace mvd::daemon {
namespace {

// Only its own user, on its own machine, can stop a daemon.
std::vector<std::string> sockets_of(const core::Address& address) {
  if (address.hosts.empty()) return {address.path};
  const core::Cluster cluster(
      address, {.hello = {"mvd-command"}, .limit = {.seconds = core::default_timeout()}});
  std::vector<std::string> sockets;
  for (const core::Peer& peer : cluster.peers()) {
    if (!peer.local)
      core::fail(MVD_INVALID, "{} is not on this machine; run mvd stop there", peer.name);
    sockets.push_back(peer.local->path());
  }
  return sockets;
}

void stop_daemon(const std::string& socket, const StopOptions& options) {
  core::Wait wait({.seconds = core::default_timeout()});
  const core::Channel channel =
      core::send_request(socket, core::control::Stop{options.discards, options.forgets}, wait);
  core::receive_reply(channel, wait);
  const core::Wait patient({.seconds = MVD_FOREVER});
  core::receive_reply(channel, patient);  // how it went
  channel.await_input(patient);           // the daemon's end closes when its process ends
}

void forget_absent_daemon(const std::string& socket, bool discards) {
  core::make_folders(std::filesystem::path(socket).parent_path());
  const PathClaim claim(socket);
  spdlog::set_level(spdlog::level::off);
  std::optional<Remains> remains =
      discards ? std::nullopt : Remains::claim(socket, Leftover::Search::kEverywhere);
  if (remains) {
    const std::vector<std::string> names = object_names(remains->journal().records);
    if (!names.empty()) {
      core::fail(MVD_SYSTEM, "the daemon has left {} in shared memory; {}", listed_names(names),
                 resume_or_free(socket));
    }
    remains->free();
  }
  for (const std::string& what : discards ? free_remains(socket) : std::vector<std::string>())
    fmt::print("freed {}\n", what);
  claim.remove_dead_socket();
  core::forget_daemon(socket);
}

}  // namespace

int stop(const StopOptions& given) {
  const core::Address address = choose_daemon(given, Purpose::kChange);
  if (!given.job.empty() && !core::is_job_socket(address.path))
    core::fail(MVD_NOT_FOUND, "job '{}' has no daemon of its own", given.job);
  for (const std::string& socket : sockets_of(address)) {
    try {
      stop_daemon(socket, given);
      // Segments that it could not read.
      if (given.discards && !core::shared_files(core::segment_prefix(socket)).empty())
        forget_absent_daemon(socket, true);
    } catch (const core::Error& error) {
      if (error.status() != MVD_UNAVAILABLE) throw;
      if (!given.discards && !given.forgets) core::report_absence(error, socket);
      forget_absent_daemon(socket, given.discards);
    }
  }
  return 0;
}

}  // namespace mvd::daemon
