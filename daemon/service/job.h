#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "service/catalog.h"
#include "service/cut.h"
#include "service/groups.h"

namespace mvd::daemon {

// What belongs to a job. Jobs says how long that lasts. Any thread may call it.
class Job {
 public:
  Job(Registry& registry, std::string job_id)
      : id(std::move(job_id)),
        catalog(registry, id),
        groups(registry.journal, id),
        journal_(registry.journal) {}

  // Throws unless its workers so far have all listed the same daemons.
  void agree_on_daemons(const std::string& daemons, const std::string& address);
  // Empty unless those are several.
  [[nodiscard]] std::string address() const;

  // For when its workers start afresh.
  void restart();
  // The same, by its launcher. The ranks find their tables and their snapshot, and publish the rest
  // again.
  std::vector<ObjectPtr> relaunch();

  // The names that its workers have created or opened in this run, be they the job's or the
  // daemon's.
  void note_use(const std::string& name);
  [[nodiscard]] bool has_used(const std::string& name) const;
  void forget_use(const std::string& name);
  // With all else that the journal has of this run.
  void forget_run();

  // The drafts that a commit has staged for it must share the fate of its objects, as their other
  // shards may be objects already.
  [[nodiscard]] bool has_pending() const;
  void drop_pending(const std::function<bool(const std::string& name)>& is_to_go);

  // If it is a follower, which may come for the images after they have lost their names.
  Cut::Kept swap_kept(Cut::Kept kept);
  [[nodiscard]] ObjectPtr kept_image(const std::string& name);

  const std::string id;
  Catalog catalog;
  Groups groups;

 private:
  [[nodiscard]] std::string use_key(const std::string& name) const;

  Journal& journal_;
  std::mutex mutex_;
  std::string daemons_;
  Cut::Kept kept_;
};
using JobPtr = std::shared_ptr<Job>;

}  // namespace mvd::daemon
