#include "service/clients.h"

#include <poll.h>

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "recovery/records.h"
#include "shm/file_lock.h"

namespace mvd::daemon {

namespace {

// A successor has no socket to watch, but this lock too lasts in a forked child.
constexpr core::ClientId family_of(core::ClientId client) {
  return client | core::ClientId{1} << 62;
}

}  // namespace

Clients::Clients(const Presence& presence, Journal& journal, Jobs& jobs)
    : presence_(presence), journal_(journal), jobs_(jobs) {
  for (auto& workers : presence.page().workers_on_cpu) workers = 0;
  const core::Json records = journal.starting_with(record::kClient);
  for (const auto& [id, known] : records.items()) {
    Client client{{}, jobs.reenter(known.at("job")), known.at("worker"), known.at("cpus")};
    presence.count_worker(client.cpus, 1);
    clients_.emplace(std::stoull(id), std::move(client));
  }
}

core::ClientId Clients::admit(core::Descriptor socket, std::span<const core::Descriptor, 2> lent,
                              pid_t pid, const Jobs::Arrival& arrival, std::vector<unsigned> cpus) {
  Jobs::Removed removed;
  const std::lock_guard lock(mutex_);
  if (clients_.size() >= core::kMaxClients) {
    core::fail(MVD_LIMIT, "the daemon has {} clients, which is its limit", clients_.size());
  }
  const core::ClientId id = presence_.new_client_id(pid);
  // Locked here, so that the client counts as alive while the descriptor is on its way.
  core::lock_byte(lent[0].get(), id);
  core::lock_byte(lent[1].get(), family_of(id));
  JobPtr job = jobs_.enter(arrival, removed);
  journal_.note(change_of(record::kClient + std::to_string(id), {{"job", job->id},
                                                                 {"worker", arrival.worker},
                                                                 {"remote", arrival.is_remote},
                                                                 {"cpus", cpus}}));
  presence_.count_worker(cpus, 1);
  clients_.emplace(id, Client{std::move(socket), std::move(job), arrival.worker, std::move(cpus)});
  return id;
}

void Clients::note_hangups() {
  std::vector<pollfd> sockets;
  sockets.reserve(clients_.size());
  for (const auto& [id, client] : clients_) sockets.push_back({client.socket.get(), 0, 0});
  poll(sockets.data(), sockets.size(), 0);
  auto polled = sockets.begin();
  for (auto& [id, client] : clients_) {
    if (polled++->revents != 0 && !client.hung_up) client.hung_up = Clock::now();
  }
}

std::vector<Clients::Death> Clients::find_deaths(Suspects suspects) {
  const bool everyone = suspects == Suspects::kEveryone;
  std::vector<Death> deaths;
  Jobs::Removed removed;
  const std::lock_guard lock(mutex_);
  note_hangups();
  for (auto entry = clients_.begin(); entry != clients_.end();) {
    auto& [id, client] = *entry;
    const bool is_unheard = client.hung_up || !client.socket;
    if (!client.dead && (everyone || is_unheard) && !presence_.control().lives(id)) {
      client.dead = true;
      deaths.push_back({id, client.job});
      presence_.count_worker(client.cpus, -1);
    }
    if (client.dead && (client.socket ? is_unheard : !presence_.control().lives(family_of(id)))) {
      journal_.note(change_of(record::kClient + std::to_string(id), nullptr));
      jobs_.leave(*client.job, client.worker ? 0 : core::pid_of(id), removed);
      entry = clients_.erase(entry);
    } else {
      ++entry;
    }
  }
  return deaths;
}

std::vector<int> Clients::sockets() const {
  std::vector<int> open;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, client] : clients_) {
    if (client.socket && !client.hung_up) open.push_back(client.socket.get());
  }
  return open;
}

bool Clients::expects_death() const {
  const Clock::time_point recently = Clock::now() - std::chrono::seconds(1);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(clients_,
                             [&](const auto& entry) { return entry.second.hung_up > recently; });
}

std::size_t Clients::count_launchers(const std::string& job) {
  const std::lock_guard lock(mutex_);
  note_hangups();
  return std::ranges::count_if(clients_, [&](const auto& entry) {
    const Client& client = entry.second;
    return !client.worker && !client.hung_up && !client.dead && client.job->id == job;
  });
}

std::vector<Clients::Facts> Clients::workers() const {
  std::vector<Facts> living;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, client] : clients_) {
    if (client.worker && !client.dead) living.push_back({core::pid_of(id), client.job->id});
  }
  return living;
}

}  // namespace mvd::daemon
