#include "service/job.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/publish.h"
#include "recovery/records.h"

namespace mvd::daemon {

void Job::agree_on_daemons(const std::string& daemons, const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (daemons_.empty()) daemons_ = daemons;
  if (daemons_ != daemons) {
    core::fail(MVD_MISMATCH,
               "the workers of job '{}' disagree on the address; all must list the same daemons, "
               "in the same order",
               id);
  }
  if (!address.empty() && this->address().empty())
    journal_.note(change_of(record::of_run(record::kAddress, id), address));
}

std::string Job::address() const {
  const core::Json known = journal_.find(record::of_run(record::kAddress, id));
  return known.is_null() ? "" : known.get<std::string>();
}

Cut::Kept Job::swap_kept(Cut::Kept kept) {
  const std::lock_guard lock(mutex_);
  return std::exchange(kept_, std::move(kept));
}

ObjectPtr Job::kept_image(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(kept_.images, name, &Object::name);
  if (found == kept_.images.end()) core::fail(MVD_STALE, "it has not kept '{}'", name);
  return *found;
}

void Job::restart() {
  groups.restart();
  const std::lock_guard lock(mutex_);
  daemons_.clear();
  if (!address().empty()) journal_.note(change_of(record::of_run(record::kAddress, id), nullptr));
}

std::vector<ObjectPtr> Job::relaunch() {
  restart();
  return catalog.remove_if([](const Object& object) {
    return object.kind() == core::kSparseObject || object.kind() == core::kBatchObject;
  });
}

std::string Job::use_key(const std::string& name) const {
  return record::of_run(record::kUse, id) + name;
}

void Job::note_use(const std::string& name) {
  if (!has_used(name)) journal_.note(change_of(use_key(name), true));
}

bool Job::has_used(const std::string& name) const { return journal_.has(use_key(name)); }

void Job::forget_use(const std::string& name) {
  if (has_used(name)) journal_.note(change_of(use_key(name), nullptr));
}

bool Job::has_pending() const {
  return !journal_.starting_with(record::of_run(record::kPending, id)).empty();
}

void Job::drop_pending(const std::function<bool(const std::string&)>& is_to_go) {
  const std::string start = record::of_run(record::kPending, id);
  const core::Json pending = journal_.starting_with(start);
  for (const auto& [name, ignored] : pending.items()) {
    if (is_to_go(name)) journal_.note(change_of(start + name, nullptr));
  }
}

void Job::forget_run() {
  core::Json change = core::Json::object();
  for (const std::string& kind : {record::kUse, record::kAddress, record::kRemote}) {
    const std::string start = record::of_run(kind, id);
    const core::Json records = journal_.starting_with(start);
    for (const auto& [rest, ignored] : records.items()) change[start + rest] = nullptr;
  }
  journal_.note(change);
}

}  // namespace mvd::daemon
