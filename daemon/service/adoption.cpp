// How the service comes by its memory, and how it leaves it.
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/text.h"
#include "recovery/records.h"
#include "service/service.h"
#include "transport/discovery.h"

namespace mvd::daemon {

Service::Service(const Settings& settings, Remains* remains)
    : socket_path_(settings.socket_path),
      instance_(core::random_token()),
      is_of_job_(settings.is_of_job),
      segments_(settings.backing, remains != nullptr
                                      ? remains->stem()
                                      : core::segment_prefix(socket_path_) + instance_ + "."),
      presence_(segments_, remains, settings.is_of_job),
      journal_(segments_, remains),
      allocator_(segments_, journal_, presence_.control(), settings.budget, settings.placement,
                 presence_.page().segments_made),
      trails_(segments_, journal_, remains),
      jobs_(registry_, settings.has_state_folder),
      clients_(presence_, journal_, jobs_),
      has_had_client_(remains != nullptr) {
  if (remains != nullptr) adopt(*remains);
  if (!journal_.has(record::kDaemon))
    journal_.commit(
        change_of(record::kDaemon,
                  {{"socket", socket_path_}, {"memory", instance_}, {"job", settings.owner}}));
  has_nameless_segments_ = !segments_.are_linked();
}

bool Service::adopt_objects(Remains& remains) {
  bool is_whole = true;
  const core::Json records = journal_.starting_with(record::kObject);
  for (const auto& [serial, known] : records.items()) {
    const auto object = std::make_shared<Object>(std::stoull(serial), known, remains, allocator_);
    const std::string owner = known.at("job");
    const JobPtr job = jobs_.find(owner);
    Catalog& catalog = catalog_of(job || owner.empty() ? job : jobs_.expect(owner));
    catalog.adopt(object);
    if (object->is_lost() && !known.contains("lost")) {
      catalog.record_again(*object);
      is_whole = false;
    }
  }
  return is_whole;
}

bool Service::adopt_groups(Remains& remains) {
  bool is_whole = true;
  const core::Json records = journal_.starting_with(record::kGroup);
  for (const auto& [serial, known] : records.items()) {
    try {
      const JobPtr job = jobs_.find(known.at("job"));
      if (!job) core::fail(MVD_MISMATCH, "its job has ended");
      job->groups.adopt(std::stoull(serial), known, remains, allocator_);
    } catch (const core::Error& error) {
      if (error.status() != MVD_MISMATCH) throw;
      spdlog::error("cannot adopt a group of job {}: {}", known.at("job").dump(), error.what());
      journal_.note(change_of(record::kGroup + serial, nullptr));
      is_whole = false;
    }
  }
  return is_whole;
}

void Service::adopt_drafts(Remains& remains) {
  const core::Json records = journal_.starting_with(record::kDraft);
  for (const auto& [serial, known] : records.items()) {
    const auto object = std::make_shared<Object>(std::stoull(serial), known, remains, allocator_);
    object->is_lost() ? journal_.note(change_of(record::kDraft + serial, nullptr))
                      : drafts_.add({object});
  }
  commits_.adopt();
}

void Service::adopt(Remains& remains) {
  const bool has_objects = adopt_objects(remains);
  const bool has_groups = adopt_groups(remains);
  adopt_drafts(remains);
  // Their proof of life was in the daemon that died.
  for (const core::Json& client : journal_.starting_with(record::kClient)) {
    if (client.at("remote") && !is_of_job_) jobs_.hold(client.at("job"), Jobs::kTimeToReturn);
  }
  remains.remove_the_rest();
  showcase_.adopt();
  // Else a worker would go on writing where nobody will look, or to a shard that is sealed.
  if (!has_objects || !has_groups || journal_.has(record::kLastSave)) presence_.begin_instance();
  if (journal_.has(record::kLastSave)) journal_.note(change_of(record::kLastSave, nullptr));
  const core::Json receipts = journal_.starting_with(record::kDone);
  for (const auto& [request, ignored] : receipts.items())
    receipts_.push_back(record::kDone + request);
  // The daemon itself wrote rows, for its remote clients.
  repair(catalog_);
  for (const JobPtr& job : jobs_.all()) repair(job->catalog);
  sweep(Clients::Suspects::kEveryone);
  free_unused();
  const std::vector<Listed> all = objects();
  spdlog::info(
      "adopted {} object(s) and {} running worker(s) from the daemon before",
      std::ranges::count_if(all, [](const Listed& each) { return !each.object->is_lost(); }),
      clients_.workers().size());
}

void Service::tend_keeper(bool stays) {
  // systemd empties /dev/shm when its user logs out.
  if (!presence_.segment().is_linked()) has_nameless_segments_ = true;
  if (is_of_job_ || has_nameless_segments_) {
    segments_.keep(
        {presence_.id(), socket_path_, stays || segments_.backing() == core::Backing::kShm});
  }
  presence_.page().adopter = presence_.id();
}

void Service::set_stale(bool stale) {
  mark_stale(stale);
  if (stale) core::fence_all_processes();  // so that what we read next has each write that succeeds
}

void Service::mark_stale(bool stale) {
  const std::lock_guard lock(staleness_);
  is_stale_ = stale;
  constexpr std::chrono::days kLongerThanAnySave{365};
  for (const JobPtr& job : jobs_.all())
    jobs_.hold(job->id, stale ? Jobs::Clock::duration(kLongerThanAnySave) : Jobs::kTimeToReturn);
  for (const auto& [object, job] : objects()) {
    if (const core::Shard* table = object->shard()) table->mark_removed(stale);
  }
}

void Service::show(std::span<const ObjectPtr> objects, const std::set<ObjectPtr>& spared,
                   Showcase::Clock::time_point time) {
  const std::shared_lock lock(staleness_);
  if (is_stale_) core::fail(MVD_STALE, "the daemon is stopping");
  showcase_.show(objects, spared, time);
}

void Service::discard() {
  mark_stale(true);  // or a remote client might yet create something
  presence_.page().instance = core::ControlPage::kEnded;
  for (const auto& [object, job] : objects()) object->mark_removed();
  segments_.drop_all();
}

std::vector<std::string> Service::unsaved_names() const {
  std::vector<std::string> names;
  for (const auto& [object, job] : objects()) {
    // A follower's source has them.
    if ((job || !showcase_.is_following()) && !object->is_saved()) names.push_back(object->name());
  }
  return names;
}

bool Service::is_job_over() const {
  return is_of_job_ && has_had_client_ && !jobs_.any_is_running();
}

}  // namespace mvd::daemon
