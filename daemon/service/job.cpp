#include "service/job.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/publish.h"
#include "recovery/records.h"

namespace mvd::daemon {

void Job::agree_on_daemons(const std::string& daemons) {
  const std::lock_guard lock(mutex_);
  if (daemons_.empty()) daemons_ = daemons;
  if (daemons_ != daemons) {
    core::fail(MVD_MISMATCH,
               "the workers of job '{}' disagree on the address; all must list the same daemons, "
               "in the same order",
               id);
  }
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
}

std::vector<ObjectPtr> Job::relaunch() {
  restart();
  return catalog.remove_if([](const Object& object) {
    return object.kind() == core::kSparseObject || object.kind() == core::kBatchObject;
  });
}

std::string Job::use_key(const std::string& name) const { return record::kUse + id + '\n' + name; }

void Job::note_use(const std::string& name) {
  if (!has_used(name)) journal_.note(change_of(use_key(name), true));
}

bool Job::has_used(const std::string& name) const { return journal_.has(use_key(name)); }

void Job::forget_use(const std::string& name) {
  if (has_used(name)) journal_.note(change_of(use_key(name), nullptr));
}

void Job::forget_uses() {
  const core::Json uses = journal_.starting_with(use_key(""));
  core::Json change = core::Json::object();
  for (const auto& [name, ignored] : uses.items()) change[use_key(name)] = nullptr;
  journal_.note(change);
}

}  // namespace mvd::daemon
