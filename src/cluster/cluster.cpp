#include "cluster/cluster.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <pthread.h>

#include <cmath>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/resources.h"
#include "base/text.h"
#include "cluster/lent_image.h"
#include "transport/attach.h"

namespace mvd::core {
namespace {

// Guards each cluster's replicas_, so that a forked child finds them whole.
std::mutex replicas_mutex;
const int kReplicasForkHandler =
    pthread_atfork([] { replicas_mutex.lock(); }, [] { replicas_mutex.unlock(); },
                   [] { replicas_mutex.unlock(); });

template <class... Asked>
bool is(const control::Request& request) {
  return (std::holds_alternative<Asked>(request.body) || ...);
}

// Returns how many had it.
std::size_t remove_from(std::span<const Peer> peers, control::Request request,
                        const WaitLimit& limit) {
  std::size_t removed = 0;
  for (const Peer& peer : peers) {
    request.as<control::Remove>()->shard = static_cast<std::uint32_t>(&peer - peers.data());
    request.as<control::Remove>()->shards = static_cast<std::uint32_t>(peers.size());
    try {
      static_cast<void>(peer.ask(request, limit));
      ++removed;
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND) throw;
    }
  }
  return removed;
}

}  // namespace

WaitLimit stretched(WaitLimit limit, std::uint64_t bytes) {
  constexpr double kSlowestBytesPerSecond = 20e6;  // slower than any machine fills memory
  limit.seconds += std::floor(static_cast<double>(bytes) / kSlowestBytesPerSecond);
  return limit;
}

bool is_tcp_forced() { return environment_integer("MVD_FORCE_TCP", 0, 1).value_or(0) == 1; }

Cluster::Cluster(const Address& address, Options options) : options_(std::move(options)) {
  if (!address.hosts.empty()) {
    reach_hosts(address.hosts, address.token.empty() ? Token::for_client() : Token(address.token));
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
  if (kReplicasForkHandler != 0) fail_system(kReplicasForkHandler, "register a fork handler");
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
  for (const HostPort& host : hosts) {
    const auto remote = std::make_shared<RemoteLink>(host, token, options_.hello, limit());
    const auto [known, is_new] =
        names_by_instance.emplace(remote->welcome().at("instance"), host.text());
    if (!is_new)
      fail(MVD_INVALID, "the address names one daemon twice: as {} and as {}", known->second,
           host.text());
    peers_.push_back({remote->name(), nullptr, remote});
  }
  if (options_.hello.worker) check_agreement();
  if (options_.maps_nothing) return;
  for (Peer& peer : peers_) map_if_local(peer);
}

// By who the daemons are, and not by how the address spells them.
void Cluster::check_agreement() const {
  std::string identities;
  for (const Peer& peer : peers_)
    identities += peer.remote->welcome().at("identity").get<std::string>() + '\n';
  ask_all(control::Agree{fmt::format("{} {:016x}", peers_.size(),
                                     XXH3_64bits(identities.data(), identities.size()))},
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

void Cluster::drop_shards(const std::string& name, const control::Owner& owner) const {
  remove_from(std::span(peers_).subspan(1), control::Remove{name, owner, true}, limit());
}

bool Cluster::has_later_shards(const control::Request& request, const WaitLimit& limit) const {
  return std::ranges::any_of(std::span(peers_).subspan(1), [&](const Peer& peer) {
    try {
      return peer.ask(request, limit).body.contains(Json::json_pointer("/spec/share"));
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND && error.status() != MVD_MISMATCH) throw;
      return false;
    }
  });
}

Message Cluster::open_on(std::size_t shard, const control::Request& open,
                         const WaitLimit& limit) const {
  try {
    return peers_[shard].ask(open, limit);
  } catch (const Error& error) {
    if (error.status() != MVD_NOT_FOUND || (shard == 0 && !has_later_shards(open, limit))) throw;
    fail(MVD_STALE,
         "table '{}' lacks its shard on {}; check the address list, and if that daemon has been "
         "restarted, restore the table, or remove it",
         open.as<control::Open>()->name, peers_[shard].name);
  }
}

Message Cluster::add_up_reports(const control::Request& request, const WaitLimit& limit) const {
  Message total = home().ask(request, limit);
  const auto add = [](Json& sum, const Json& more) {
    sum = sum.is_null() || more.is_null()
              ? Json()
              : Json(sum.get<std::uint64_t>() + more.get<std::uint64_t>());
  };
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  Json& objects = total.body.at("objects");
  for (std::size_t i = 0; i < objects.size(); ++i)
    places[{objects[i].at("job"), objects[i].at("name")}] = i;
  for (const Peer& peer : std::span(peers_).subspan(1)) {
    const Json report = peer.ask(request, limit).body;
    for (const char* field : {"memory_used", "memory_retired", "memory_budget"})
      add(total.body.at(field), report.at(field));
    for (Json version : report.value("old_versions", Json::array())) {
      version["daemon"] = peer.name;
      total.body["old_versions"].push_back(std::move(version));
    }
    for (const Json& object : report.at("objects")) {
      if (!object.contains("spec") || !object.at("spec").contains("share")) continue;
      const auto [place, is_orphan] =
          places.try_emplace({object.at("job"), object.at("name")}, objects.size());
      if (is_orphan) {
        objects.push_back(object);
        continue;
      }
      Json& sum = objects[place->second];
      add(sum.at("bytes"), object.at("bytes"));
      if (!sum.contains("activity")) continue;
      for (const auto& count : object.at("activity").items())
        add(sum["activity"][count.key()], count.value());
    }
  }
  return total;
}

Message Cluster::ask(control::Request request, const WaitLimit& limit) const {
  if (is<control::Report>(request)) return add_up_reports(request, limit);
  if (is<control::Open>(request)) return open_on(0, request, limit);
  if (is<control::Restart, control::Finish, control::Ping, control::Saved, control::Promote>(
          request))
    return ask_all(request, limit);
  // Each has only its share of that, and refuses its drafts as they come.
  if (is<control::Room>(request) && peers_.size() > 1) return {};
  if (const auto* const remove = request.as<control::Remove>()) {
    // Any one shard will do, so that what is left of a lost daemon's table can be removed.
    if (remove_from(peers_, request, limit) == 0)
      fail(MVD_NOT_FOUND, "there is no object '{}'", remove->name);
    return {};
  }
  if (const auto* const set = request.as<control::PublishSet>()) {
    control::Request of_tables = request;
    of_tables.as<control::PublishSet>()->count = set->tables;
    for (const Peer& peer : std::span(peers_).subspan(1))
      static_cast<void>(peer.ask(of_tables, limit));
  }
  if (auto* const vacancy = request.as<control::Vacancy>())
    vacancy->shards = static_cast<std::uint32_t>(peers_.size());
  Message reply = home().ask(request, limit);
  if (reply.remote && is<control::Draft, control::OpenDraft, control::DraftSnapshot>(request))
    stand_in_for_draft(reply);
  return reply;
}

}  // namespace mvd::core
