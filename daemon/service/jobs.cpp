#include "service/jobs.h"

#include <algorithm>

#include "recovery/records.h"

namespace mvd::daemon {
namespace {

void append_to(Jobs::Removed& removed, const Jobs::Removed& more) {
  removed.insert(removed.end(), more.begin(), more.end());
}

}  // namespace

Jobs::Jobs(Registry& registry, bool has_state_folder)
    : registry_(registry), has_state_folder_(has_state_folder) {
  const core::Json records = registry.journal.starting_with(record::kJob);
  for (const auto& [id, known] : records.items()) {
    Entry& entry = entry_of(id);
    known.at("keeping").get_to(entry.keeping);
    known.at("run_counts").get_to(entry.run_counts);
    known.at("has_run").get_to(entry.has_run);
    known.at("launchers").get_to(entry.launchers);
    known.at("attempt").get_to(entry.attempt);
    known.at("remote_launchers").get_to(entry.remote_launchers);
    entry.held_until =
        std::min(Clock::time_point(Clock::duration(known.at("held_until").get<Clock::rep>())),
                 Clock::now() + kTimeToReturn);
  }
}

Jobs::Entry& Jobs::entry_of(const std::string& id) {
  Entry& entry = entries_[id];
  if (!entry.job) entry.job = std::make_shared<Job>(registry_, id);
  return entry;
}

void Jobs::record(const Entry& entry) {
  const std::string key = record::kJob + entry.job->id;
  const core::Json now = {{"keeping", entry.keeping},
                          {"run_counts", entry.run_counts},
                          {"has_run", entry.has_run},
                          {"launchers", entry.launchers},
                          {"attempt", entry.attempt},
                          {"remote_launchers", entry.remote_launchers},
                          {"held_until", entry.held_until.time_since_epoch().count()}};
  if (registry_.journal.find(key) != now) registry_.journal.note(change_of(key, now));
}

JobPtr Jobs::enter(const Arrival& arrival, Removed& removed) {
  const std::lock_guard lock(mutex_);
  if (const auto known = entries_.find(arrival.job); known != entries_.end()) {
    // Under another launcher it is the next run, which must not find this one's tables.
    if (const auto& awaited = known->second.remote_launchers;
        arrival.launcher && !awaited.empty() && std::ranges::count(awaited, *arrival.launcher) == 0)
      known->second.held_until = {};
    end_if_unattended(known, removed);
  }
  Entry& entry = entry_of(arrival.job);
  entry.held_until = {};
  if (arrival.attempt > entry.attempt) {
    entry.attempt = *arrival.attempt;
    append_to(removed, entry.job->relaunch());
  } else if (arrival.attempt && entry.clients == 0) {
    entry.job->restart();  // torchrun does not count a restart that another machine has caused
  }
  const auto add = [](std::vector<core::ProcessId>& known, const core::ProcessId& process) {
    if (std::ranges::count(known, process) == 0) known.push_back(process);
  };
  for (const auto& process : {arrival.launcher, arrival.mvd_run}) {
    if (process && process->lives()) add(entry.launchers, *process);
  }
  if (arrival.is_remote && arrival.attempt && arrival.launcher && !arrival.launcher->lives())
    add(entry.remote_launchers, *arrival.launcher);
  if (arrival.is_named && (has_state_folder_ || entry.keeping != Keeping::kNone)) {
    entry.keeping = Keeping::kLasting;
    entry.run_counts = false;
  }
  entry.run_counts |= arrival.worker && entry.keeping == Keeping::kUntilRun;
  entry.has_run = true;
  ++entry.clients;
  record(entry);
  return entry.job;
}

JobPtr Jobs::reenter(const std::string& id) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entry_of(id);
  ++entry.clients;
  return entry.job;
}

void Jobs::leave(const Job& job, pid_t process, Removed& removed) {
  const std::lock_guard lock(mutex_);
  const auto place = entries_.find(job.id);
  Entry& entry = place->second;
  std::erase_if(entry.launchers, [&](const core::ProcessId& each) { return each.pid == process; });
  if (--entry.clients == 0 && !entry.remote_launchers.empty())
    entry.held_until = std::max(entry.held_until, Clock::now() + kTimeToReturn);
  record(entry);
  end_if_unattended(place, removed);
}

void Jobs::end_if_unattended(Entries::iterator place, Removed& removed) {
  Entry& entry = place->second;
  if (entry.clients > 0) return;
  std::erase_if(entry.launchers, [](const core::ProcessId& each) { return !each.lives(); });
  if (entry.is_running()) return;
  if (entry.keeping == Keeping::kNone) return forget(place, removed);
  if (!entry.has_run) return;
  Job& job = *entry.job;
  job.restart();
  const auto is_to_go = [&](const std::string& name) {
    return entry.run_counts && job.has_used(name);
  };
  append_to(removed,
            job.catalog.remove_if([&](const Object& object) { return is_to_go(object.name()); }));
  job.drop_pending(is_to_go);
  job.forget_run();
  entry = {.job = entry.job, .keeping = entry.keeping};
  record(entry);
}

void Jobs::forget(Entries::iterator place, Removed& removed) {
  Job& job = *place->second.job;
  job.groups.close();
  append_to(removed, job.catalog.close());
  job.drop_pending([](const std::string& /*any*/) { return true; });
  job.forget_run();
  registry_.journal.note(change_of(record::kJob + job.id, nullptr));
  entries_.erase(place);
}

void Jobs::end_unattended() {
  Removed removed;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) end_if_unattended(next++, removed);
  for (auto next = entries_.begin(); next != entries_.end();) {
    // Not one that somebody holds, who may be about to fill it.
    const auto place = next++;
    const JobPtr& job = place->second.job;
    if (!place->second.is_running() && job.use_count() == 1 && job->catalog.objects().empty() &&
        !job->has_pending())
      forget(place, removed);
  }
}

bool Jobs::any_is_running() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [](const auto& named) {
    const Entry& entry = named.second;
    return entry.clients > 0 || std::ranges::any_of(entry.launchers, &core::ProcessId::lives);
  });
}

void Jobs::relaunch(const JobPtr& job) {
  const Removed removed = job->relaunch();
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(job->id); found != entries_.end()) {
    found->second.attempt = 0;  // of a launcher inside this one
    record(found->second);
  }
}

void Jobs::finish(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(id); found != entries_.end()) {
    found->second.run_counts = true;
    record(found->second);
  }
}

JobPtr Jobs::expect(const std::string& id, bool is_lasting) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entry_of(id);
  if (!entry.is_running() && entry.keeping == Keeping::kNone) entry.keeping = Keeping::kUntilRun;
  if (!entry.is_running() && is_lasting) entry.keeping = Keeping::kLasting;
  record(entry);
  return entry.job;
}

void Jobs::hold(const std::string& id, Clock::duration time) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(id); found != entries_.end() && found->second.is_running()) {
    found->second.held_until = Clock::now() + time;
    record(found->second);
  }
}

bool Jobs::is_lasting(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.keeping == Keeping::kLasting;
}

bool Jobs::is_held(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() && Clock::now() < found->second.held_until;
}

bool Jobs::has_clients(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.clients > 0;
}

JobPtr Jobs::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() ? found->second.job : nullptr;
}

std::vector<JobPtr> Jobs::all() const {
  std::vector<JobPtr> jobs;
  const std::lock_guard lock(mutex_);
  jobs.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) jobs.push_back(entry.job);
  return jobs;
}

}  // namespace mvd::daemon
