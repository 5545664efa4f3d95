#include "commands/query.h"

namespace mvd::daemon {

int remove(const QueryOptions& options) {
  const core::Json table = find_table(options);
  ask_daemon(options, {{"op", "remove"}, {"name", table.at("name")}, {"job", table.at("job")}});
  return 0;
}

}  // namespace mvd::daemon
