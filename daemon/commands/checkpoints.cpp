// mvd checkpoint and mvd restore.
#include <fmt/core.h>

#include "base/resources.h"
#include "base/text.h"
#include "commands/progress_bar.h"
#include "commands/query.h"
#include "io/checkpoint/checkpoint.h"

namespace mvd::daemon {
namespace {

// Lists the objects, since a job's can be found again only by its id.
int run_and_list(decltype(core::checkpoint)* action, const char* label,
                 const CheckpointCommandOptions& given) {
  if (!given.job.empty()) core::check_name("job id", given.job);
  std::vector<core::Checkpointed> objects;
  {
    ProgressBar bar(label);
    const CommandClient client(given, "");
    objects = action(client.link(), given.folder,
                     {.names = given.names,
                      .job = given.job.empty() ? std::nullopt : std::optional(given.job),
                      .progress = [&](double done) { bar.show(done); },
                      .threads = core::unshared_threads()});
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

int checkpoint(const CheckpointCommandOptions& given) {
  const CheckpointCommandOptions options = aimed(given, Purpose::kLook);
  if (!options.job.empty()) {
    const core::Json report = ask_daemon(options, core::control::Report()).body;
    const auto is_of_job = [&](const core::Json& entry) { return entry.at("job") == options.job; };
    if (!is_of_job(report) && std::ranges::none_of(report.at("objects"), is_of_job))
      core::fail(MVD_NOT_FOUND, "no object belongs to a job {}",
                 core::shown_text(options.job, core::kMaxNameBytes));
  }
  return run_and_list(core::checkpoint, "saving", options);
}

int restore(const CheckpointCommandOptions& given) {
  return run_and_list(core::restore, "restoring", aimed(given, Purpose::kChange));
}

}  // namespace mvd::daemon
