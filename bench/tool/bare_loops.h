// The tuned loop, compiled for this CPU's vectors.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/tuned_loop.h"

namespace mvd::bench {

// Unsigned, so that sums may wrap.
using BareCall = TunedCall<std::uint32_t>;
using BareLoop = void (*)(const BareCall&);

// A width that is a power of two, up to 256, has a loop of its own.
BareLoop bare_loop(bool adds, std::size_t cols);

}  // namespace mvd::bench
