#pragma once

#include <memory>

#include "group/participant.h"
#include "mpi/job.h"

namespace mvd::client {

// A rank whose collectives go through shared memory within its machine, and through MPI between the
// machines' leaders. `whole` is its seat among all ranks, which does the rest, and `machine` among
// those of its machine.
std::unique_ptr<core::Participant> make_bridged(MpiJob& job,
                                                std::unique_ptr<core::Participant> whole,
                                                std::unique_ptr<core::Participant> machine);

}  // namespace mvd::client
