// What can be asked of a daemon, over its socket or over TCP. docs/protocol.md has the replies.
#pragma once

#include <nlohmann/json.hpp>

#include <concepts>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/processes.h"
#include "shm/control.h"
#include "store/layout.h"

namespace mvd::core {

using Json = nlohmann::json;

// What the daemon holds. An image is a sparse matrix, a batch or a snapshot.
inline constexpr const char* kTableObject = "table";
inline constexpr const char* kSparseObject = "sparse matrix";
inline constexpr const char* kBatchObject = "batch";
inline constexpr const char* kSnapshotObject = "snapshot";

namespace control {

// Makes the process a client, for as long as it keeps the connection.
struct Hello {
  std::string job;
  bool worker = false;
  bool named = false;  // by mvd run
  std::vector<unsigned> cpus = {};
  std::optional<ProcessId> launcher = {};
  std::optional<ProcessId> mvd_run = {};
  std::optional<int> attempt = {};
  std::string instance = {};  // the one that is expected, if any
  bool remote = false;
  std::optional<pid_t> pid = {};  // of a remote process
};

// Whose object a name means: that job's, or with "" the daemon's. With none, the asking job's own
// comes before the daemon's.
using Owner = std::optional<std::string>;

// Where a new object is to go.
struct Destination {
  std::string name;
  bool for_job = false;
  bool replace = false;
  // A restore names the owner itself, and that job need not be running.
  Owner restored_to = {};
  bool lasting = false;  // that job
};

struct Ping {};

// It creates no shard, since those come together in a commit.
struct Ensure {
  std::string name;
  Spec spec;
};

struct Open {
  std::string name;
  Owner owner = {};
  std::optional<std::string> object = {};  // the kind that it must be
  bool writable = false;
  bool pinned = false;
  std::optional<std::string> save = {};  // the id of a save that begins with this
  std::string hold = {};                 // whose instant is meant, if not the latest
};

// A follower keeps what it shows now under that id, for as long as the reply is kept. Any other
// daemon does nothing.
struct Hold {
  std::string id;
};

// Makes a follower a daemon like any other.
struct Promote {};

// Gives a table that grows, or its draft, memory for so much in all.
struct Grow {
  std::string name;
  std::uint64_t segment;
  core::Room room;
};

// Replaces a table, or this shard of so many, with a copy that has so many rows, unless it has
// them.
struct Resize {
  std::string name;
  Owner owner = {};
  std::uint64_t rows = 0;
  std::uint32_t shard = 0;
  std::uint32_t shards = 1;
  bool trial = false;       // only fails unless there is memory for it
  std::uint64_t table = 0;  // the id that a shard must have
};

// How far its holder has got with an object's changes. Zeros are the start.
struct Cursor {
  bool operator==(const Cursor&) const = default;

  std::uint64_t incarnation = 0;  // of the object; with any other, the daemon starts over
  std::uint32_t seen = 0;         // the epoch up to which it has them all
  std::uint32_t until = 0;        // of a pass that is under way
  std::uint64_t position = 0;     // the block at which that goes on
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cursor, incarnation, seen, until, position)

// Asks for the records that have changed. protocol/changes.h has the reply.
struct Changes {
  static constexpr std::uint32_t kUsualLease = 100;
  static constexpr double kLongestWait =
      2;  // so that a daemon can stop soon; the asker tries again

  struct Wanted {
    std::string name;
    std::string owner;
    Cursor cursor;
  };
  enum Aim : std::uint8_t {
    kSurvey,    // only how much there is; it begins a pass
    kPass,      // each block that has changed, once
    kInstant,   // all that brings the cursors to one moment, between calls
    kStall,     // nothing, but the writers wait for a lease
    kApproach,  // for a cut: it catches up and pauses the writers, and its kInstant goes on from
                // there
  };

  std::vector<Wanted> objects = {};
  Aim aim = kSurvey;
  std::uint64_t most_bytes = 0;       // 0 for what memory the daemon can spare
  double seconds = kLongestWait;      // for any one writer
  std::uint32_t lease = kUsualLease;  // the milliseconds for which writers may be paused
  bool awaits_calls = true;
  std::optional<std::string> save = {};  // the id of a save that begins with this
  std::string hold = {};                 // which a follower needs
  std::optional<mvd_type> type = {};     // of the records, for the tables that it makes smaller
  // The instant's images, and the reply's memory, are kept for the asking job until its next
  // request or its end.
  bool follows = false;
  std::string cut = {};  // if not empty, the writers stay paused after the instant, until its Thaw
};

// A request on a TCP connection, and all before it.
struct Milestone {
  std::uint64_t connection;
  std::uint64_t sequence;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Milestone, connection, sequence)

// Between a cut's approach and its instant, lets through the rest of the calls that have begun on
// other daemons. protocol/changes.h has the reply.
struct Drain {
  std::string cut;
  std::vector<Milestone> admitted = {};
};

// Says whether the tables have stayed as they were at the instant.
struct Thaw {
  std::string cut;
};

// Has a daemon save into its state folder together with the first. daemon/state/accord.h explains.
struct SaveTogether {
  enum Step : std::uint8_t { kMuster, kBegin, kTally, kVerdict };

  Step step = kMuster;
  std::uint64_t cut = 0;
  std::uint64_t number = 0;  // of the checkpoint, to begin
  bool verdict = false;
};

struct OpenKept {
  std::string name;
};

// That save is on the disk.
struct Saved {
  std::string save;
};

struct Remove {
  std::string name;
  Owner owner = {};
  bool any_shard = false;  // else a table must be this shard of so many
  std::uint32_t shard = 0;
  std::uint32_t shards = 1;
};

// Fails unless an object of that size could go there.
struct Vacancy {
  Destination to;
  std::uint64_t bytes = 0;
  std::uint32_t shards = 1;
};

// Fails unless there is that much memory.
struct Room {
  std::uint64_t bytes;
};

// An object that nobody else sees: a table with that spec, or an image of so many bytes.
struct Draft {
  Destination to;
  std::string object;
  std::optional<Spec> spec = {};
  std::uint64_t bytes = 0;
  Json facts = {};
  bool is_new = false;    // a table with its initial values, and not with zeros
  bool is_alone = false;  // MVD_CONFLICT while another such draft is on its way to that name
};

struct OpenDraft {
  std::uint64_t draft;
};

// All in one step.
struct Publish {
  struct Named {
    Destination to;
    std::uint64_t draft = 0;  // 0 to drop a shard, where the name passes to an image
    bool from_file = false;   // so that it counts as saved
  };
  std::vector<Named> drafts = {};
};

// Gives a shard another id, and lets it be written to.
struct Unseal {
  std::string name;
  Owner owner = {};
  std::uint64_t table = 0;
  std::uint64_t next = 0;
};

// What follows is the commit protocol, which cluster/commit.h explains. Its daemons go by the ids
// of their memory, which a successor keeps.
struct Stake {
  std::string commit;
  std::uint32_t shard = 0;  // of the daemon that is asked
  std::vector<std::string> daemons;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stake, commit, shard, daemons)

struct Staged {};
struct Begin {
  std::string commit;
  std::uint32_t aborts = 0;  // of its client's tries so far
};
struct Decide {
  std::string commit;
  std::string daemon;  // that has staged it
  bool gives_up = false;
};
struct Resolve {
  std::string commit;
  bool committed = false;
};

struct Join {
  int rank;
  int ranks;
  std::string where;  // for messages
  ClientId client = kNobody;
  // Only the daemon says these, for a remote client: its id, and any group that it is in already.
  std::uint64_t remote = 0;
  std::uint64_t group = 0;
};

struct DraftSnapshot {
  std::uint64_t bytes;
  Json facts;
};
struct KeepSnapshot {
  std::uint64_t draft;
  std::uint64_t group;
};
struct OpenSnapshot {};

// The job's launcher starts its ranks again, or has seen them succeed.
struct Restart {};
struct Finish {};

// Fails unless all of the job's workers name the same daemons.
struct Agree {
  std::string daemons;
  std::string address = {};  // as this worker has it
};

struct Report {
  bool activity = false;
  bool lost = false;
  std::string used_by = {};  // marks the objects that this job has used
  bool holders = false;      // lists the old versions, with the processes that map them
};

struct Pages {
  std::string name;
  Owner owner;
};

// Only over the socket:
struct Listen {
  std::string host;
  std::string token = {};
  bool plain = false;  // as the job's MVD_TLS has it
};
struct Stop {
  bool discard = false;
  bool forget = false;
};

using Body =
    std::variant<Ping, Hello, Ensure, Open, Hold, Promote, Grow, Resize, Changes, Drain, Thaw,
                 SaveTogether, OpenKept, Saved, Remove, Vacancy, Room, Draft, OpenDraft, Publish,
                 Unseal, Staged, Begin, Decide, Resolve, Join, DraftSnapshot, KeepSnapshot,
                 OpenSnapshot, Restart, Finish, Agree, Report, Pages, Listen, Stop>;

// The links fill in what is not the body.
struct Request {
  template <std::convertible_to<Body> Asked>
  Request(Asked asked) : body(std::move(asked)) {}

  // Null if it is another.
  template <class Asked>
  [[nodiscard]] const Asked* as() const {
    return std::get_if<Asked>(&body);
  }
  template <class Asked>
  [[nodiscard]] Asked* as() {
    return std::get_if<Asked>(&body);
  }

  Body body;
  std::optional<std::string> job;  // whose objects it sees
  std::string user;                // the job, if a worker asks
  std::string instance;            // of the daemon's memory, as the client knows it
  std::string id;                  // so that it takes effect once, though it be sent again
  std::optional<Stake> stake;      // of a Publish, Remove or Unseal on several daemons
};

Json encode(const Request& request);
// Throws Json::exception if it is malformed.
Request decode(const Json& json);

// What a TCP connection begins with.
struct Connect {
  Hello hello;
  std::uint64_t connection = 0;  // a random number, by which other daemons' calls name it
  std::uint64_t parent = 0;      // the client that it was forked from
  std::optional<std::uint64_t> client = {};  // if the daemon knows it already
  std::uint64_t sent = 0;                    // the latest sequence number on that connection
};

Json encode(const Connect& connect);
Connect decode_connect(const Json& json);

}  // namespace control
}  // namespace mvd::core
