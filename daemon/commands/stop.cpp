#include <mvd/mvd.h>
#include "base/text.h"

#include "commands/commands.h"
#include "wire/request.h"

namespace mvd::daemon {

int stop(const QueryOptions& options) {
  core::Wait wait({.seconds = core::default_timeout()});
  const core::Channel channel =
      core::send_request(core::resolve_address(options.socket).path, {{"op", "stop"}}, wait);
  if (core::receive_reply(channel, wait).body.value("saves", false))
    wait = core::Wait({.seconds = MVD_FOREVER});
  core::receive_reply(channel, wait);  // how it went
  channel.await_input(wait);           // the daemon's end closes when its process ends
  return 0;
}

}  // namespace mvd::daemon
