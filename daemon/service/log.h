#pragma once

namespace mvd::daemon {

// Sends spdlog's lines to standard error, in such a way that a reader who stalls holds up nobody.
void start_log();

}  // namespace mvd::daemon
