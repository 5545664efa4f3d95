#pragma once

#include <cstdint>

#include "ops/shard.h"
#include "protocol/request.h"

namespace mvd::core {

// Checks a request and runs the engine on it: in the daemon for a remote worker, or in the worker
// for the shard that it has mapped. Returns the reply's number.
std::uint64_t perform(const Shard& shard, const Request& request, const Caller& caller,
                      unsigned threads);

}  // namespace mvd::core
