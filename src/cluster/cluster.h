#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "table/replicas.h"
#include "transport/local_link.h"
#include "transport/remote_link.h"

namespace mvd::core {

// For a table to be caught between two commits.
inline constexpr double kSecondsForShardsToAgree = 1;
// For a deadline, where a table's size is not known. The minutes that it gives do for a terabyte.
inline constexpr std::uint64_t kBytesIfUnknown = std::uint64_t{8} << 30;

// The deadline of a request that makes the daemon go through so much memory.
WaitLimit stretched(WaitLimit limit, std::uint64_t bytes);

// One daemon of an address: mapped if it is on this machine, and else reached over TCP. A daemon
// that is its own client has neither link.
struct Peer {
  [[nodiscard]] Message ask(const control::Request& request, const WaitLimit& limit) const;

  [[nodiscard]] bool has_ended() const {
    return local ? !local->control().is_current() : remote && remote->has_ended();
  }

  std::string name;
  std::shared_ptr<LocalLink> local;
  std::shared_ptr<RemoteLink> remote;
  std::function<Message(const control::Request&)> answer = {};
};

// The daemons that an address names. Each has a shard of every table, and the first has everything
// else. Any thread may call it.
class Cluster {
 public:
  struct Options {
    control::Hello hello;
    WaitLimit limit;
    ThreadBudget threads = {};  // for a call on mapped rows
    bool maps_nothing = false;
    std::string program = {};         // as for enrol_or_start
    std::optional<Token> token = {};  // if not the address's
  };

  Cluster(const Address& address, Options options);
  // The daemon itself, as `self` in its own process.
  Cluster(std::function<Message(const control::Request&)> answer, const Caller& self);

  // The only daemon, if there is one and it is mapped; else null.
  [[nodiscard]] LocalLink* plain() const {
    return peers_.size() == 1 ? home().local.get() : nullptr;
  }
  [[nodiscard]] const std::vector<Peer>& peers() const { return peers_; }
  [[nodiscard]] const Peer& home() const { return peers_.front(); }
  [[nodiscard]] std::span<const Peer> later_peers() const { return std::span(peers_).subspan(1); }

  // Whether a daemon has stopped or forgotten us, so that only a new cluster can reach it.
  [[nodiscard]] bool has_ended() const { return std::ranges::any_of(peers_, &Peer::has_ended); }

  // Answered as one daemon would. An image is read through a LentImage, and its draft on another
  // machine is private memory to upload(). Tables are opened through lifecycle.h.
  Message ask(control::Request request, const WaitLimit& limit) const;

  // Asks one daemon to open an object. A shard that is missing among others is MVD_STALE.
  [[nodiscard]] Message open_on(std::size_t shard, const control::Request& open,
                                const WaitLimit& limit) const;
  // For what the first daemon lacks: throws MVD_STALE if another has a shard of it.
  void check_absent(const control::Request& open, const WaitLimit& limit) const;

  // For a table that a mapped peer has lent.
  [[nodiscard]] Host host_for(const Peer& peer) const;
  // The copies of a table that a mapped follower has lent. All its handles share them.
  [[nodiscard]] std::shared_ptr<const Replicas> replicas_of(const Peer& peer,
                                                            const Message& lent) const;
  // Null unless the only daemon is such a follower, and the table has a handle.
  [[nodiscard]] std::shared_ptr<const Replicas> known_replicas(const std::string& name) const;
  // Changes whenever a follower among the daemons shows another instant.
  [[nodiscard]] std::uint64_t shown() const;
  // Then it takes a table as it has it, though that be one shard of a larger one.
  [[nodiscard]] bool is_the_daemon() const { return self_.has_value(); }

  [[nodiscard]] const WaitLimit& limit() const { return options_.limit; }

 private:
  void reach_hosts(const std::vector<HostPort>& hosts, const Token& token);
  void check_agreement(const std::string& address) const;
  void map_if_local(Peer& peer) const;
  Message ask_all(const control::Request& request, const WaitLimit& limit) const;
  void remove_everywhere(const control::Request& request, const WaitLimit& limit) const;
  [[noreturn]] void report_missing(const std::string& table, std::size_t shard) const;

  const Options options_;
  const std::optional<Caller> self_;
  std::vector<Peer> peers_;
  mutable std::map<std::pair<const Peer*, std::string>, std::weak_ptr<const Replicas>> replicas_;
};

// Whether MVD_FORCE_TCP is 1.
bool is_tcp_forced();

}  // namespace mvd::core
