#include "commands/query.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"
#include "table/spec.h"
#include "wire/spec_json.h"

namespace mvd::daemon {

core::Message ask_daemon(const QueryOptions& options, core::Json request) {
  return core::ask(core::resolve_address(options.socket).path, std::move(request),
                   {.seconds = core::default_timeout()});
}

core::Json find_table(const QueryOptions& options) {
  const std::string name = options.name.value_or("");
  core::check_name("table name", name);
  const core::Message reply = ask_daemon(options, {{"op", "report"}});
  core::Json last;
  std::vector<std::string> jobs;
  for (const core::Json& entry : reply.body.at("tables")) {
    if (entry.at("name") != name) continue;
    if (entry.at("job") == options.job) return entry;
    jobs.push_back(entry.at("job"));
    last = entry;
  }
  if (!options.job.empty()) {
    core::fail(MVD_NOT_FOUND, "job '{}' has no table '{}'", options.job, name);
  }
  if (jobs.empty()) core::fail(MVD_NOT_FOUND, "there is no table '{}'", name);
  if (jobs.size() > 1) {
    core::fail(MVD_INVALID, "several jobs have a table '{}'; choose one with --job: {}", name,
               fmt::join(jobs, ", "));
  }
  return last;
}

Report table_report(const core::Json& entry) {
  const auto name = entry.at("name").get<std::string>();
  const core::Spec spec = core::spec_from_json(name, entry.at("spec"));
  const auto job = entry.at("job").get<std::string>();
  return {{"name", name},
          {"kind", core::kind_name(spec.kind)},
          {"type", core::type_name(spec.type)},
          {"rows", spec.rows},
          {"cols", spec.cols},
          {"locking", spec.locking == MVD_HOGWILD ? "hogwild" : "locked"},
          {"optimizer", spec.optimizer() != nullptr ? Report(spec.optimizer()->name) : Report()},
          {"bytes", entry.at("bytes").get<std::uint64_t>()},
          {"job", job.empty() ? Report() : Report(job)}};
}

}  // namespace mvd::daemon
