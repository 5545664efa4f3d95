// What the commands, the metrics and a checkpoint learn of the service.
#include "base/processes.h"
#include "base/text.h"
#include "recovery/records.h"
#include "service/service.h"

namespace mvd::daemon {
namespace {

core::Json text_or_null(const std::string& text) {
  return text.empty() ? core::Json() : core::Json(text);
}

core::Json save_facts(const SaveStatus& status) {
  core::Json age;
  if (status.saved_at) {
    const std::chrono::duration<double> since = std::chrono::system_clock::now() - *status.saved_at;
    age = std::max(since.count(), 0.0);
  }
  return {{"state_folder", text_or_null(status.folder)},
          {"save_age", age},
          {"save_failure", text_or_null(status.failure)}};
}

// Forked children hold what their parent mapped with no word to the daemon, so the kernel is asked.
core::Json with_holders(const std::vector<Allocator::OldVersion>& versions) {
  core::Json all = core::Json::array();
  for (const Allocator::OldVersion& version : versions)
    all.push_back(
        {{"name", version.name}, {"bytes", version.bytes}, {"holders", core::Json::array()}});
  if (versions.empty()) return all;
  for (const pid_t pid : core::own_users_processes()) {
    const auto files = core::mapped_by(pid);
    for (std::size_t i = 0; i < versions.size() && pid != getpid(); ++i) {
      if (!files.contains(versions[i].file)) continue;
      const std::string name = core::name_of(pid);
      all[i]["holders"].push_back({{"pid", pid}, {"program", core::is_utf8(name) ? name : ""}});
    }
  }
  return all;
}

}  // namespace

std::string rounded_time(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", std::max(seconds, 0.0));
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

void Service::set_save_status(SaveStatus status) {
  const std::lock_guard lock(mutex_);
  save_status_ = std::move(status);
}

core::Message Service::handle(const control::Report& report, const Request& /*request*/) {
  const JobPtr user = jobs_.find(report.used_by);
  core::Json entries = core::Json::array();
  for (const auto& [object, job] : objects()) {
    if (object->is_lost() && !report.lost) continue;
    core::Json& entry = entries.emplace_back(object->description());
    entry["job"] = job ? job->id : "";
    if (job && jobs_.is_lasting(job->id)) entry["lasting"] = true;
    if (user && (!job || job == user) && user->has_used(object->name())) entry["used"] = true;
    if (report.activity && object->shard() != nullptr)
      entry.update({{"activity", object->activity()},
                    {"serial", instance_ + "." + std::to_string(object->counters_serial())}});
  }

  core::Json ids = core::Json::array();
  core::Json waits = core::Json::array();
  for (const JobPtr& job : jobs_.all()) {
    ids.push_back(job->id);
    for (core::Json& wait : job->groups.waits()) {
      wait["job"] = job->id;
      waits.push_back(std::move(wait));
    }
  }

  core::Json workers = core::Json::array();
  for (const auto& [pid, job] : clients_.workers()) workers.push_back({{"pid", pid}, {"job", job}});

  const Allocator::Usage usage = allocator_.usage();
  core::Json body = {{"version", MVD_VERSION},
                     {"pid", getpid()},
                     {"instance", instance_},
                     {"socket", socket_path_},
                     {"job", text_or_null(journal_.find(record::kDaemon).at("job"))},
                     {"jobs", std::move(ids)},
                     {"backing", segments_.backing() == core::Backing::kShm ? "shm" : "memfd"},
                     {"memory_used", usage.used},
                     {"memory_retired", usage.retired},
                     {"memory_budget", usage.budget ? core::Json(*usage.budget) : core::Json()},
                     {"workers", std::move(workers)},
                     {"waits", std::move(waits)},
                     {"objects", std::move(entries)}};
  if (report.holders) body["old_versions"] = with_holders(allocator_.old_versions());
  body.update(showcase_.facts());
  const std::lock_guard lock(mutex_);
  body.update(save_facts(save_status_));
  return {std::move(body)};
}

}  // namespace mvd::daemon
