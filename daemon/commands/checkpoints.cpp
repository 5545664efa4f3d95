// mvd checkpoint and mvd restore.
#include <fmt/core.h>

#include "base/resources.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "commands/percentage.h"
#include "commands/query.h"

namespace mvd::daemon {
namespace {

// Lists the objects, since a job's can be found again only by its id.
int run_and_list(decltype(core::checkpoint)* action, const char* label,
                 const CheckpointCommandOptions& given) {
  if (!given.job.empty()) core::check_name("job id", given.job);
  std::vector<core::Checkpointed> objects;
  {
    Percentage percentage(label);
    const Visit visit(given, "");
    objects = action(visit.link(), given.folder,
                     {given.names, given.job.empty() ? std::nullopt : std::optional(given.job),
                      [&](double done) { percentage.show(done); }, core::unshared_threads()});
  }
  Report report = Report::array();
  for (const auto& [name, job] : objects) {
    report.push_back({{"name", name}, {"job", job.empty() ? Report() : Report(job)}});
    if (!given.json) fmt::print("{}{}\n", name, job.empty() ? "" : "  of job " + job);
  }
  if (given.json) fmt::print("{}\n", report.dump(2));
  return 0;
}

}  // namespace

int checkpoint(const CheckpointCommandOptions& options) {
  return run_and_list(core::checkpoint, "saving", options);
}
int restore(const CheckpointCommandOptions& options) {
  return run_and_list(core::restore, "restoring", options);
}

}  // namespace mvd::daemon
