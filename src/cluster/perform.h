#pragma once

#include <cstdint>

#include "net/errand.h"
#include "table/shard.h"

namespace mvd::core {

// Checks an errand and runs the engine on it: in the daemon for a remote worker, or in the worker
// for the shard that it has mapped. Returns the receipt's number.
std::uint64_t perform(const Shard& shard, const Errand& errand, const Caller& caller,
                      unsigned threads);

}  // namespace mvd::core
