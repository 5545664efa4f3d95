#include "service/clients.h"

#include <poll.h>

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "memory/file_lock.h"

namespace mvd::daemon {

core::ClientId Clients::admit(core::Descriptor socket, const core::Descriptor& life, pid_t pid,
                              const std::string& job, bool worker) {
  const std::lock_guard lock(mutex_);
  if (clients_.size() >= core::kMaxClients) {
    core::fail(MVD_LIMIT, "the daemon has {} clients, which is its limit", clients_.size());
  }
  const core::ClientId id = core::make_client_id(++serial_, pid);
  // Locked here, so that the client counts as alive while the descriptor is on its way.
  core::lock_byte(life.get(), id);
  const JobPtr known = job_locked(job);
  const auto is_of_job = [&](const auto& entry) { return entry.second.job == known; };
  if (known && std::ranges::none_of(clients_, is_of_job)) known->restart();
  clients_.emplace(id,
                   Client{std::move(socket), known ? known : std::make_shared<Job>(job), worker});
  if (!worker) return id;
  presence_.publish_workers(++workers_);
  if (const auto kept = kept_.find(job); kept != kept_.end() && !kept->second.lasts)
    kept_.erase(kept);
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
  std::vector<JobPtr> released;  // outlives the lock, because a job's end unmaps its tables
  const std::lock_guard lock(mutex_);
  note_hangups();
  for (auto entry = clients_.begin(); entry != clients_.end();) {
    auto& [id, client] = *entry;
    if (!client.dead && (everyone || client.hung_up) && !presence_.control().lives(id)) {
      client.dead = true;
      deaths.push_back({id, client.job});
      if (client.worker) presence_.publish_workers(--workers_);
    }
    if (client.dead && client.hung_up) {
      released.push_back(std::move(client.job));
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
    if (!client.hung_up) open.push_back(client.socket.get());
  }
  return open;
}

bool Clients::expects_death() const {
  const Clock::time_point recently = Clock::now() - std::chrono::seconds(1);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(clients_,
                             [&](const auto& entry) { return entry.second.hung_up > recently; });
}

bool Clients::empty() const {
  const std::lock_guard lock(mutex_);
  return clients_.empty();
}

bool Clients::has_clients(const std::string& job) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(clients_,
                             [&](const auto& entry) { return entry.second.job->id == job; });
}

JobPtr Clients::job_locked(const std::string& id) const {
  for (const auto& [ignored, client] : clients_) {
    if (client.job->id == id) return client.job;
  }
  const auto found = kept_.find(id);
  return found != kept_.end() ? found->second.job : nullptr;
}

JobPtr Clients::expect_job(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const JobPtr known = job_locked(id);
  return known ? known : kept_[id].job = std::make_shared<Job>(id);
}

// Not one that somebody holds, who may be about to fill it.
void Clients::forget_empty_jobs() {
  const std::lock_guard lock(mutex_);
  std::erase_if(kept_, [](const auto& entry) {
    return entry.second.job.use_count() == 1 && entry.second.job->catalog.objects().empty();
  });
}

void Clients::keep_jobs() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, client] : clients_) kept_[client.job->id].job = client.job;
}

void Clients::make_lasting(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const JobPtr known = job_locked(id)) kept_[id] = {known, true};
}

void Clients::finish_job(const std::string& id) {
  const std::lock_guard lock(mutex_);
  note_hangups();
  const auto launches_it = [&](const auto& entry) {
    const Client& client = entry.second;
    return !client.worker && !client.hung_up && client.job->id == id;
  };
  if (std::ranges::count_if(clients_, launches_it) == 1) kept_.erase(id);
}

bool Clients::is_kept(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return kept_.contains(id);
}

JobPtr Clients::job(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return job_locked(id);
}

std::vector<JobPtr> Clients::jobs() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, JobPtr> by_id;
  for (const auto& [id, kept] : kept_) by_id.emplace(id, kept.job);
  for (const auto& [id, client] : clients_) by_id.emplace(client.job->id, client.job);
  std::vector<JobPtr> all;
  all.reserve(by_id.size());
  for (const auto& [id, job] : by_id) all.push_back(job);
  return all;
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
