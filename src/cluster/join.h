#pragma once

#include <memory>
#include <string>

#include "cluster/cluster.h"
#include "group/participant.h"

namespace mvd::core {

// Claims a rank in the group that the daemon hosts; the others may not have come yet. `where` names
// the job and the address in errors. The peer must outlive the result.
std::unique_ptr<Participant> claim_seat(const Peer& host, int rank, int ranks,
                                        const std::string& where, const WaitLimit& limit);

}  // namespace mvd::core
