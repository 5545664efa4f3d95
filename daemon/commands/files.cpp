// mvd load and mvd save.
#include "base/resources.h"
#include "base/text.h"
#include "commands/percentage.h"
#include "commands/query.h"
#include "io/formats/transfer.h"

namespace mvd::daemon {
namespace {

core::FileOptions file_options(const FileCommandOptions& given, Percentage& percentage) {
  core::check_name("name", *given.name);
  const bool evicts = !given.evict.empty() || given.max_keys > 0 || given.ttl > 0;
  return {.format = given.format,
          .type = given.type,
          .index_base = given.index_base,
          .tensor = given.tensor,
          .keys = given.keys,
          .capacity = given.capacity,
          .optimizer = given.optimizer,
          .placement = core::parse_placement(given.placement),
          .threads = core::unshared_threads(),
          .progress = [&](double done) { percentage.show(done); },
          .eviction = {given.evict == "lfu" ? MVD_EVICT_LFU
                       : evicts             ? MVD_EVICT_LRU
                                            : MVD_EVICT_NEVER,
                       given.max_keys, given.ttl},
          .admit_after = given.admit_after,
          .grows = given.grows};
}

}  // namespace

int load(const FileCommandOptions& given) {
  const FileCommandOptions options = aimed(given, Purpose::kChange);
  Percentage percentage("loading");
  const core::FileOptions file = file_options(options, percentage);
  if (!options.job.empty()) ask_for_report(options);  // which refuses a job that does not run
  const CommandClient client(options, "");
  core::load(client.link(), *options.name, options.path == "-" ? "/dev/stdin" : options.path, file,
             {sizeof(mvd_publish_options), MVD_LIFETIME_DAEMON, options.replace ? 1 : 0});
  return 0;
}

int save(const FileCommandOptions& given) {
  const FileCommandOptions options = aimed(given, Purpose::kLook);
  Percentage percentage("saving");
  const CommandClient client(options, find_object(options).at("job"));
  core::save(client.link(), *options.name, options.path == "-" ? "/dev/stdout" : options.path,
             file_options(options, percentage));
  return 0;
}

}  // namespace mvd::daemon
