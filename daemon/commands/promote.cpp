#include "commands/query.h"

namespace mvd::daemon {

int promote(const QueryOptions& given) {
  ask_daemon(aimed(given, Purpose::kChange), core::control::Promote());
  return 0;
}

}  // namespace mvd::daemon
