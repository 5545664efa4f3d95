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
};

struct Ping {};

struct Ensure {
  std::string name;
  Spec spec;
};

// The first shard of a new table is unfinished until one of these says what became of the others.
struct FinishTable {
  std::string name;
  std::uint64_t table;
};
struct WithdrawTable {
  std::string name;
  std::uint64_t table;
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
  bool trial = false;  // only fails unless there is memory for it
};

// How far its holder has got with an object's changes. Zeros are the start.
struct Cursor {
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
    kSurvey,   // only how much there is; it begins a pass
    kPass,     // each block that has changed, once
    kInstant,  // all that brings the cursors to one moment, between calls
    kStall,    // nothing, but the writers wait for a lease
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
  std::string set = {};    // of a restore, whose drafts are published together
  std::string owner = {};  // in a set, the job that it will belong to
};

struct OpenDraft {
  std::uint64_t draft;
};

// All in one step.
struct Publish {
  struct Named {
    Destination to;
    std::uint64_t draft = 0;
    bool from_file = false;  // so that it counts as saved
  };
  std::vector<Named> drafts = {};
};

struct PublishSet {
  std::string set;
  std::uint64_t count;
  std::uint64_t tables;           // among them, of which every daemon has a shard
  std::set<std::string> lasting;  // jobs
};

struct Join {
  int rank;
  int ranks;
  std::string where;  // for messages
  ClientId client = kNobody;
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

using Body = std::variant<Ping, Hello, Ensure, FinishTable, WithdrawTable, Open, Hold, Promote,
                          Grow, Resize, Changes, OpenKept, Saved, Remove, Vacancy, Room, Draft,
                          OpenDraft, Publish, PublishSet, Join, DraftSnapshot, KeepSnapshot,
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
};

Json encode(const Request& request);
// Throws Json::exception if it is malformed.
Request decode(const Json& json);

// What a TCP connection begins with.
struct Connect {
  Hello hello;
  std::uint64_t connection = 0;              // its number among the client's
  std::uint64_t parent = 0;                  // the client that it was forked from
  std::optional<std::uint64_t> client = {};  // if the daemon knows it already
};

Json encode(const Connect& connect);
Connect decode_connect(const Json& json);

}  // namespace control
}  // namespace mvd::core
