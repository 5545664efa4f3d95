// Finding the bridge that goes with the launcher. MPI ends the process if it cannot start, so all
// that could make it fail is looked for first.
#pragma once

#include "group/launch.h"
#include "mpi/bridge.h"

namespace mvd::client {

// Plain srun starts ranks, but gives MPI no way to find them.
bool can_start_mpi(const core::Launch& launch);

// A collective.
Bridge& load_bridge();

}  // namespace mvd::client
