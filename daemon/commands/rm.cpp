#include "commands/query.h"

namespace mvd::daemon {

int remove(const QueryOptions& given) {
  const QueryOptions options = aimed(given, Purpose::kChange);
  const core::Json object = find_object(options);
  core::control::Request request =
      core::control::Remove{.name = object.at("name"), .any_shard = options.any_shard};
  request.job = object.at("job").get<std::string>();
  ask_daemon(options, request);
  return 0;
}

}  // namespace mvd::daemon
