#include "commands/query.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/resources.h"
#include "base/text.h"
#include "table/sharding.h"
#include "wire/spec_json.h"

namespace mvd::daemon {

namespace {

// A command starts no daemon.
core::Address address_to_ask(const QueryOptions& options) {
  core::Address address = core::resolve_address(options.socket);
  address.given = true;
  return address;
}

}  // namespace

core::Message ask_daemon(const QueryOptions& options, core::Json request) {
  const core::WaitLimit limit{.seconds = core::default_timeout()};
  const core::Address address = address_to_ask(options);
  if (address.hosts.empty()) return core::ask(address.path, std::move(request), limit);
  return Visit(options, "").cluster().ask(std::move(request), limit);
}

Visit::Visit(const QueryOptions& options, const std::string& job)
    : cluster_(address_to_ask(options),
               {.hello = {{"job", "mvd-command"}, {"worker", false}},
                .limit = {.seconds = core::default_timeout()},
                .threads = core::unshared_threads(),
                .maps_nothing = core::is_tcp_forced() && !address_to_ask(options).hosts.empty()}),
      link_(core::link_to(cluster_, job)) {}

core::Json find_object(const QueryOptions& options) {
  const std::string name = options.name.value_or("");
  core::check_name("name", name);
  const core::Message reply = ask_daemon(options, {{"op", "report"}});
  core::Json last;
  std::vector<std::string> jobs;
  for (const core::Json& entry : reply.body.at("objects")) {
    if (entry.at("name") != name) continue;
    if (entry.at("job") == options.job) return entry;
    jobs.push_back(entry.at("job"));
    last = entry;
  }
  if (!options.job.empty()) {
    core::fail(MVD_NOT_FOUND, "job '{}' has no object '{}'", options.job, name);
  }
  if (jobs.empty()) core::fail(MVD_NOT_FOUND, "there is no object '{}'", name);
  if (jobs.size() > 1) {
    core::fail(MVD_INVALID, "several jobs have an object '{}'; choose one with --job: {}", name,
               fmt::join(jobs, ", "));
  }
  return last;
}

Report object_report(const core::Json& entry) {
  const auto name = entry.at("name").get<std::string>();
  Report report = {{"name", name}};
  for (const char* field : {"kind", "type", "rows", "cols", "locking", "optimizer"})
    report[field] = {};
  if (entry.contains("spec")) {
    const core::Spec spec = core::spec_from_json(name, entry.at("spec"));
    report.update({{"kind", core::kind_name(spec.kind)},
                   {"type", core::type_name(spec.type)},
                   {"rows", core::table_spec(spec).rows},
                   {"cols", spec.cols},
                   {"locking", spec.locking == MVD_HOGWILD ? "hogwild" : "locked"}});
    if (spec.share.shards > 1) report["shards"] = spec.share.shards;
    if (spec.optimizer() != nullptr) report["optimizer"] = spec.optimizer()->name;
  } else {
    report.update(Report(entry.at("facts")));
  }
  const auto job = entry.at("job").get<std::string>();
  report["bytes"] = entry.at("bytes").get<std::uint64_t>();
  report["job"] = job.empty() ? Report() : Report(job);
  return report;
}

}  // namespace mvd::daemon
