#include "cluster/cluster.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fork_mutex.h"
#include "base/resources.h"
#include "base/text.h"
#include "cluster/commit.h"
#include "cluster/lent_image.h"
#include "cluster/listing.h"
#include "transport/attach.h"

namespace mvd::core {
namespace {

ForkMutex<Cluster> replicas_mutex;  // guards each cluster's replicas_

template <class... Asked>
bool is(const control::Request& request) {
  return (std::holds_alternative<Asked>(request.body) || ...);
}

}  // namespace

WaitLimit stretched(WaitLimit limit, std::uint64_t bytes) {
  constexpr double kSlowestBytesPerSecond = 20e6;  // slower than any machine fills memory
  limit.seconds += std::floor(static_cast<double>(bytes) / kSlowestBytesPerSecond);
  return limit;
}

Message Peer::ask(const control::Request& request, const WaitLimit& limit) const {
  return local    ? local->ask(request, limit)
         : remote ? remote->ask(request, limit)
                  : answer(request);
}

bool is_tcp_forced() { return environment_integer("MVD_FORCE_TCP", 0, 1).value_or(0) == 1; }

Cluster::Cluster(const Address& address, Options options) : options_(std::move(options)) {
  if (!address.hosts.empty()) {
    reach_hosts(address.hosts, options_.token          ? *options_.token
                               : address.token.empty() ? Token::for_client()
                                                       : Token(address.token));
    return;
  }
  const auto local =
      std::make_shared<LocalLink>(address, options_.hello, limit(), options_.program);
  if (!options_.maps_nothing) {
    peers_.push_back({"the daemon at " + address.path, local, nullptr});
    return;
  }
  const Json door = local->ask(control::Listen{"127.0.0.1", "", is_tls_off()}, limit()).body;
  reach_hosts({HostPort::parse(door.at("address").get<std::string>())}, Token(door.at("token")));
}

Cluster::Cluster(std::function<Message(const control::Request&)> answer, const Caller& self)
    : options_{.hello = {}, .limit = self.limit},
      self_(self),
      peers_{{"the daemon", nullptr, nullptr, std::move(answer)}} {}

Host Cluster::host_for(const Peer& peer) const {
  if (self_) return {self_->control, limit(), [id = self_->id](bool /*writes*/) { return id; }, {}};
  const auto client = [link = peer.local](bool writes) {
    return writes ? link->client() : link->client_if_enrolled();
  };
  return {&peer.local->control(), limit(), client, options_.threads};
}

std::shared_ptr<const Replicas> Cluster::replicas_of(const Peer& peer, const Message& lent) const {
  replicas_mutex.check();
  const std::string name = lent.body.at("name");
  const ShardPtr copy = attach_table(name, lent, false, Pinning::kPinned);
  // A view may keep them beyond its session, but then asks nothing.
  const auto attach = [peer, name, patience = limit()] {
    const Message shown = peer.ask(control::Open{name, "", kTableObject}, patience);
    return attach_table(name, shown, false, Pinning::kPinned);
  };
  // Outside the lock, since making and ending them take one that a fork takes too.
  auto made = std::make_shared<const Replicas>(copy, *host_for(peer).control, attach);
  std::shared_ptr<const Replicas> found;
  const std::lock_guard lock(replicas_mutex);
  std::weak_ptr<const Replicas>& known = replicas_[{&peer, name}];
  found = known.lock();
  if (found && same_table(found->spec(), made->spec())) return found;
  known = made;
  std::erase_if(replicas_, [](const auto& entry) { return entry.second.expired(); });
  return made;
}

std::shared_ptr<const Replicas> Cluster::known_replicas(const std::string& name) const {
  if (plain() == nullptr || !plain()->control().follows()) return nullptr;
  const std::lock_guard lock(replicas_mutex);
  const auto found = replicas_.find({&home(), name});
  return found != replicas_.end() ? found->second.lock() : nullptr;
}

std::uint64_t Cluster::shown() const {
  std::uint64_t sum = 0;
  for (const Peer& peer : peers_) {
    sum += peer.local ? peer.local->control().shown()
                      : peer.ask(control::Ping(), limit()).body.at("shown").get<std::uint64_t>();
  }
  return sum;
}

void Cluster::reach_hosts(const std::vector<HostPort>& hosts, const Token& token) {
  std::map<std::string, std::string> names_by_instance;
  std::string address;
  for (const HostPort& host : hosts) {
    address += (address.empty() ? "tcp://" : ",") + host.text();
    const auto remote = std::make_shared<RemoteLink>(host, token, options_.hello, limit());
    const auto [known, is_new] =
        names_by_instance.emplace(remote->welcome().at("instance"), host.text());
    if (!is_new)
      fail(MVD_INVALID, "the address names one daemon twice: as {} and as {}", known->second,
           host.text());
    peers_.push_back({remote->name(), nullptr, remote});
  }
  if (options_.hello.worker) check_agreement(address);
  if (options_.maps_nothing) return;
  for (Peer& peer : peers_) map_if_local(peer);
}

// By who the daemons are, and not by how the address spells them.
void Cluster::check_agreement(const std::string& address) const {
  std::string identities;
  for (const Peer& peer : peers_)
    identities += peer.remote->welcome().at("identity").get<std::string>() + '\n';
  ask_all(control::Agree{fmt::format("{} {:016x}", peers_.size(),
                                     XXH3_64bits(identities.data(), identities.size())),
                         peers_.size() > 1 ? address : ""},
          limit());
}

void Cluster::map_if_local(Peer& peer) const {
  const Json& welcome = peer.remote->welcome();
  if (welcome.at("boot") != boot_id()) return;
  control::Hello hello = options_.hello;
  hello.instance = welcome.at("instance");
  try {
    peer.local = std::make_shared<LocalLink>(Address{welcome.at("socket"), true}, hello, limit());
    peer.remote.reset();
  } catch (const Error& error) {
    // Else it is in another container, or belongs to another user.
    if (error.status() == MVD_CANCELLED) throw;
  }
}

Message Cluster::ask_all(const control::Request& request, const WaitLimit& limit) const {
  for (const Peer& peer : peers_) static_cast<void>(peer.ask(request, limit));
  return {};
}

void Cluster::report_missing(const std::string& table, std::size_t shard) const {
  fail(MVD_STALE,
       "table '{}' lacks its shard on {}; check the address list, and if that daemon has been "
       "restarted, restore the table, or remove it",
       table, peers_[shard].name);
}

void Cluster::check_absent(const control::Request& open, const WaitLimit& limit) const {
  const auto has_a_shard = [&](const Peer& peer) {
    try {
      return peer.ask(open, limit).body.contains(Json::json_pointer("/spec/share"));
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND && error.status() != MVD_MISMATCH) throw;
      return false;
    }
  };
  if (std::ranges::any_of(later_peers(), has_a_shard))
    report_missing(open.as<control::Open>()->name, 0);
}

Message Cluster::open_on(std::size_t shard, const control::Request& open,
                         const WaitLimit& limit) const {
  try {
    return peers_[shard].ask(open, limit);
  } catch (const Error& error) {
    if (error.status() != MVD_NOT_FOUND) throw;
    if (shard > 0) report_missing(open.as<control::Open>()->name, shard);
    check_absent(open, limit);
    throw;
  }
}

// Any one shard will do, so that what is left of a lost daemon's table can be removed.
void Cluster::remove_everywhere(const control::Request& request, const WaitLimit& limit) const {
  std::vector<control::Request> requests(peers_.size(), request);
  for (std::uint32_t shard = 0; shard < requests.size(); ++shard) {
    requests[shard].as<control::Remove>()->shard = shard;
    requests[shard].as<control::Remove>()->shards = static_cast<std::uint32_t>(requests.size());
  }
  const auto is_absent = [](const Json& reply) { return reply.contains("absent"); };
  if (std::ranges::all_of(commit(*this, std::move(requests), limit), is_absent))
    fail(MVD_NOT_FOUND, "there is no object '{}'", request.as<control::Remove>()->name);
}

Message Cluster::ask(control::Request request, const WaitLimit& limit) const {
  if (is<control::Report>(request)) return {report_of_all(*this, request, limit)};
  if (is<control::Open>(request))
    return between_commits(*this, [&] { return open_on(0, request, limit); });
  if (is<control::Restart, control::Finish, control::Ping, control::Saved, control::Promote>(
          request))
    return ask_all(request, limit);
  // Each has only its share of that, and refuses its drafts as they come.
  if (is<control::Room>(request) && peers_.size() > 1) return {};
  if (is<control::Remove>(request)) {
    remove_everywhere(request, limit);
    return {};
  }
  if (auto* const vacancy = request.as<control::Vacancy>())
    vacancy->shards = static_cast<std::uint32_t>(peers_.size());
  Message reply = home().ask(request, limit);
  if (reply.remote && is<control::Draft, control::OpenDraft, control::DraftSnapshot>(request))
    stand_in_for_draft(reply);
  return reply;
}

}  // namespace mvd::core
