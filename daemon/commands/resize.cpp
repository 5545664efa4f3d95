#include "cluster/lifecycle.h"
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

}  // namespace mvd::daemon
