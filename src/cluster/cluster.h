#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "shm/stripes.h"
#include "transport/local_link.h"
#include "transport/remote_link.h"

namespace mvd::core {

// One daemon of an address: mapped if it is on this machine, and else reached over TCP.
struct Peer {
  [[nodiscard]] Message ask(Json request, const WaitLimit& limit) const {
    return local ? local->ask(std::move(request), limit) : remote->ask(request, limit);
  }

  [[nodiscard]] bool has_ended() const {
    return local ? !local->control().is_current() : remote->has_ended();
  }

  std::string name;
  std::shared_ptr<LocalLink> local;
  std::shared_ptr<RemoteLink> remote;
};

// The daemons that an address names. Each has a shard of every table, and the first has everything
// else. Any thread may call it.
class Cluster {
 public:
  struct Options {
    Json hello;  // the job, and whether this is a worker
    WaitLimit limit;
    unsigned threads = 1;  // for a call on a mapped shard
    bool maps_nothing = false;
    std::string program = {};  // as for enrol_or_start
  };

  Cluster(const Address& address, Options options);

  // The only daemon, if there is one and it is mapped; else null.
  [[nodiscard]] LocalLink* plain() const {
    return peers_.size() == 1 ? home().local.get() : nullptr;
  }
  [[nodiscard]] const std::vector<Peer>& peers() const { return peers_; }
  [[nodiscard]] const Peer& home() const { return peers_.front(); }

  // Whether a daemon has stopped or forgotten us, so that only a new cluster can reach it.
  [[nodiscard]] bool has_ended() const { return std::ranges::any_of(peers_, &Peer::has_ended); }

  // A control request, answered as one daemon would. An image is read through a LentImage, and its
  // draft on another machine is private memory to upload(). A table's rows are reached through a
  // ShardedTable, unless this is plain().
  Message ask(Json request, const WaitLimit& limit) const;

  // Asks one daemon to open an object. A shard that is missing among others is MVD_STALE.
  [[nodiscard]] Message open_on(std::size_t shard, const Json& request,
                                const WaitLimit& limit) const;

  // For an image that may have replaced a table: removes that table's other shards. The owner is a
  // job, or empty for the daemon; by default, whichever this job sees.
  void drop_shards(const std::string& name, const std::optional<std::string>& owner) const;

  [[nodiscard]] const WaitLimit& limit() const { return options_.limit; }
  [[nodiscard]] unsigned threads() const { return options_.threads; }

 private:
  void reach_hosts(const std::vector<HostPort>& hosts, const Token& token);
  void check_agreement() const;
  void map_if_local(Peer& peer) const;
  Message ask_all(const Json& request, const WaitLimit& limit) const;
  [[nodiscard]] bool has_later_shards(const Json& request, const WaitLimit& limit) const;
  [[nodiscard]] Message add_up_reports(const Json& request, const WaitLimit& limit) const;

  const Options options_;
  std::vector<Peer> peers_;
};

// Whether MVD_FORCE_TCP is 1.
bool is_tcp_forced();

}  // namespace mvd::core
