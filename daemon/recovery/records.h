// The keys of the journal's records. Each begins so, and most go on with an id.
#pragma once

#include <string>

#include "base/processes.h"
#include "transport/channel.h"

namespace mvd::daemon::record {

inline const std::string kDaemon = "daemon";  // its socket, its memory's id, and any owning job
inline const std::string kTrails = "trails";  // if it has that segment
inline const std::string kLastSave = "last save";  // is under way, with shards sealed for it
inline const std::string kStateFolder = "state folder";
inline const std::string kFollower = "follower";  // while it is one, the instant of its objects
// These three keep the segment of that id.
inline const std::string kObject = "object ";
inline const std::string kDraft = "draft ";
inline const std::string kGroup = "group ";
inline const std::string kClient = "client ";
inline const std::string kJob = "job ";
inline const std::string kGroupCount = "groups of ";  // by job
inline const std::string kDone = "done ";             // a request that must not be repeated
inline const std::string kPort = "port ";             // a job's, by its address
inline const std::string kStaged = "staged ";         // a commit, by the first daemon's memory
inline const std::string kCommitted = "committed ";   // the latest, by the other daemon's memory
// By job, a line feed, and the name of a staged draft. It goes when an object of that name would.
inline const std::string kPending = "pending ";
// These go on with a job and a line feed, and end with its run.
inline const std::string kUse = "use ";          // and the object's name
inline const std::string kAddress = "address ";  // its workers', if they have several daemons
inline const std::string kRemote = "remote ";    // and a client, and perhaps one of its handles

inline std::string of_run(const std::string& kind, const std::string& job) {
  return kind + job + '\n';
}

}  // namespace mvd::daemon::record

namespace mvd::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProcessId, pid, started)

}  // namespace mvd::core
