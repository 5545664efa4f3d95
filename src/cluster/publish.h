// Giving the daemon an object that the client fills, and mapping such objects.
#pragma once

#include <mvd/mvd.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/lent_image.h"
#include "matrix/batch.h"
#include "shm/stripes.h"
#include "transport/channel.h"

namespace mvd::core {

class Cluster;
class ShardedTable;

// A way to the daemon, for a worker's session and for a command alike.
struct DaemonLink {
  std::function<Message(Json, const WaitLimit&)> ask;
  Caller caller;
  // Null if `ask` lends whole tables. Else those are sharded tables, and `caller` is only a limit.
  const Cluster* cluster = nullptr;
  // Is told each name that is published or restored.
  std::function<void(const std::string&)> note_use = [](const std::string& /*name*/) {};
};

// With `job`, it sees that job's objects. The cluster must outlive it.
DaemonLink link_to(const Cluster& cluster, const std::string& job = "");

// Tells the daemon what has been saved, so that it can refuse to stop with anything else.
class SaveNotice {
 public:
  SaveNotice();
  // To add to the request that opens each object, before it is read.
  [[nodiscard]] Json for_opening() const { return {{"save", id_}}; }
  // Once they are on the disk. That stands though the daemon has gone, so this does not fail.
  void confirm(const DaemonLink& link) const;

 private:
  std::string id_;
};

// The deadline of a request that makes the daemon reserve so much memory.
WaitLimit stretched(WaitLimit limit, std::uint64_t bytes);

// What the daemon holds. An image is a sparse matrix, a batch or a snapshot.
inline constexpr const char* kTableObject = "table";
inline constexpr const char* kSparseObject = "sparse matrix";
inline constexpr const char* kBatchObject = "batch";
inline constexpr const char* kSnapshotObject = "snapshot";

// What the daemon lists of an image, without looking into it.
Json image_facts(std::string_view kind, std::span<const SlotRecord> slots);
Json snapshot_facts(std::uint64_t version, std::uint64_t group, std::size_t ranks);

// An object on its way into the daemon. Nobody else sees it until commit(), and the daemon drops it
// as soon as this process no longer maps it.
class Publication {
 public:
  // Throws at once if the name is taken, which commit() checks again.
  Publication(const DaemonLink& link, std::string name, const mvd_publish_options& options);

  // Throws if the daemon could not hold that much.
  void check_room(std::uint64_t bytes) const;

  // One of these, then commit(). The caller fills a table, and keeps a mapping until then.
  [[nodiscard]] Mapping draft_table(const Spec& spec);
  const ShardedTable& draft_sharded_table(const Spec& spec);
  void draft_image(const char* kind, std::span<const BatchSlot> slots);
  // What came from a file counts as saved.
  enum class Source : bool { kMemory, kFile };
  void commit(Source source = Source::kMemory) const;

 private:
  [[nodiscard]] Json request_for(const char* operation, Json request) const;
  Message ask(const char* operation, Json request, std::uint64_t bytes = 0) const;
  Mapping draft(Json request, std::uint64_t bytes);

  const DaemonLink& link_;
  const std::string name_;
  const mvd_publish_options options_;
  Message draft_;
  std::optional<Mapping> image_;
  std::shared_ptr<const ShardedTable> sharded_;
};

// A batch, or the one slot of a published sparse matrix, with the memory that it lies in.
class Image {
 public:
  // A private copy of checked slots.
  explicit Image(std::span<const BatchSlot> slots);
  // What the daemon lent in `reply`. A sparse matrix's entries may wait for fetch().
  enum class Entries : bool { kNow, kLater };
  Image(const Message& reply, const WaitLimit& limit, Entries entries = Entries::kNow);

  [[nodiscard]] const std::vector<BatchSlot>& slots() const { return slots_; }
  [[nodiscard]] const Sparse& matrix() const { return std::get<Sparse>(slots_.at(0).value); }
  [[nodiscard]] bool outdated() const { return lent_ && lent_->outdated(); }

  [[nodiscard]] bool is_whole() const { return !lent_ || lent_->is_whole(); }
  // Makes sure of the entries and labels in a view of whole lines of matrix().
  void fetch(const Sparse& lines) const;

 private:
  Buffer<std::byte> own_;
  std::optional<LentImage> lent_;
  std::vector<BatchSlot> slots_;
};

}  // namespace mvd::core
