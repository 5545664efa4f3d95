// mvd resize and mvd convert.
#include "base/text.h"
#include "cluster/lifecycle.h"
#include "cluster/whole_tables.h"
#include "commands/query.h"

namespace mvd::daemon {

int resize(const ResizeOptions& given) {
  const ResizeOptions options = aimed(given, Purpose::kChange);
  const core::Json table = find_object(options);
  const CommandClient client(options, "");
  core::resize_table(client.cluster(),
                     {table.at("name"), table.at("job").get<std::string>(), options.rows});
  return 0;
}

int convert(const ConvertOptions& given) {
  const ConvertOptions options = aimed(given, Purpose::kChange);
  core::check_name("name", options.copy);
  const auto job = find_object(options).at("job").get<std::string>();
  const CommandClient client(options, job);
  core::convert_table(
      client.link(), {*options.name, job}, options.type, options.copy,
      {sizeof(mvd_publish_options), job.empty() ? MVD_LIFETIME_DAEMON : MVD_LIFETIME_JOB,
       options.replace ? 1 : 0, nullptr});
  return 0;
}

}  // namespace mvd::daemon
