// The keys of the journal's records. Each begins so, and most go on with an id.
#pragma once

#include <string>

#include "base/processes.h"
#include "transport/channel.h"

namespace mvd::daemon::record {

inline const std::string kDaemon = "daemon";  // its socket, and the job that owns it
inline const std::string kStateFolder = "state folder";
inline const std::string kFollower = "follower";  // while it is one, the instant of its objects
// These three keep the segment of that id.
inline const std::string kObject = "object ";
inline const std::string kDraft = "draft ";
inline const std::string kGroup = "group ";
inline const std::string kClient = "client ";
inline const std::string kJob = "job ";
inline const std::string kGroupCount = "groups of ";  // by job
inline const std::string kUse = "use ";               // by job, a line feed, and the object's name
inline const std::string kDone = "done ";             // a request that must not be repeated

}  // namespace mvd::daemon::record

namespace mvd::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProcessId, pid, started)

}  // namespace mvd::core
