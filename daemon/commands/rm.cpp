#include "commands/query.h"

namespace mvd::daemon {

int remove(const QueryOptions& given) {
  const QueryOptions options = aimed(given, Purpose::kChange);
  const core::Json object = find_object(options);
  ask_daemon(options, {{"op", "remove"},
                       {"name", object.at("name")},
                       {"job", object.at("job")},
                       {"any_shard", options.any_shard}});
  return 0;
}

}  // namespace mvd::daemon
