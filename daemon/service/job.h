#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/error.h"
#include "service/catalog.h"
#include "service/groups.h"

namespace mvd::daemon {

// What belongs to a job goes when its last client has, unless Clients keeps the job.
class Job {
 public:
  explicit Job(std::string job_id) : id(std::move(job_id)) {}
  // A child that closed its descriptors may still have the tables mapped.
  ~Job() {
    for (const ObjectPtr& object : catalog.objects()) object->mark_removed();
  }

  // Throws unless its workers so far have all listed the same daemons.
  void agree_on_daemons(const std::string& daemons) {
    const std::lock_guard lock(mutex_);
    if (daemons_.empty()) daemons_ = daemons;
    if (daemons_ != daemons) {
      core::fail(MVD_MISMATCH,
                 "the workers of job '{}' disagree on the address; all must list the same daemons, "
                 "in the same order",
                 id);
    }
  }

  // For when its workers start afresh.
  void restart() {
    groups.restart();
    const std::lock_guard lock(mutex_);
    daemons_.clear();
  }

  const std::string id;
  Catalog catalog;
  Groups groups;

 private:
  std::mutex mutex_;
  std::string daemons_;
};
using JobPtr = std::shared_ptr<Job>;

}  // namespace mvd::daemon
