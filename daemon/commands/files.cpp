// mvd load and mvd save.
#include "base/resources.h"
#include "base/text.h"
#include "commands/progress_bar.h"
#include "commands/query.h"
#include "io/formats/transfer.h"

namespace mvd::daemon {
namespace {

core::FileOptions file_options(const FileCommandOptions& given, ProgressBar& bar) {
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
          .progress = [&](double done) { bar.show(done); },
          .eviction = {given.evict == "lfu" ? MVD_EVICT_LFU
                       : evicts             ? MVD_EVICT_LRU
                                            : MVD_EVICT_NEVER,
                       given.max_keys, given.ttl},
          .admit_after = given.admit_after,
          .grows = given.grows,
          .member = given.member,
          .cols = given.cols,
          .key_type = given.key_type.empty()
                          ? std::nullopt
                          : std::optional<mvd_key_type>(given.key_type == "str" ? MVD_KEY_STRING
                                                                                : MVD_KEY_INTEGER),
          .header = given.header,
          .all_tensors = given.all_tensors,
          .summary =
              [&](const std::string& line) {
                bar.end_line();
                fmt::print("{}\n", line);
              }};
}

}  // namespace

int load(const FileCommandOptions& given) {
  const FileCommandOptions options = aimed(given, Purpose::kChange);
  const std::string path = options.path == "-" ? "/dev/stdin" : options.path;
  std::error_code no_size;
  const std::uint64_t bytes = std::filesystem::file_size(path, no_size);
  // The index of a sharded set is no measure of it.
  ProgressBar bar("loading", no_size || path.ends_with(".json") ? 0 : bytes);
  const core::FileOptions file = file_options(options, bar);
  if (!options.job.empty()) ask_for_report(options);  // which refuses a job that does not run
  const CommandClient client(options, "");
  core::load(client.link(), *options.name, path, file,
             {sizeof(mvd_publish_options), MVD_LIFETIME_DAEMON, options.replace ? 1 : 0, nullptr});
  return 0;
}

int save(const FileCommandOptions& given) {
  const FileCommandOptions options = aimed(given, Purpose::kLook);
  ProgressBar bar("saving");
  const CommandClient client(options, find_object(options).at("job"));
  core::save(client.link(), *options.name, options.path == "-" ? "/dev/stdout" : options.path,
             file_options(options, bar));
  return 0;
}

}  // namespace mvd::daemon
