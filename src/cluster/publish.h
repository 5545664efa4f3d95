// Giving the daemon an object that the client fills, and mapping such objects.
#pragma once

#include <mvd/mvd.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/lent_image.h"
#include "cluster/transaction.h"
#include "matrix/batch.h"

namespace mvd::core {

// A way to the daemons, for a worker's session, a command and a daemon itself alike.
struct DaemonLink {
  // The deadline is longer if the daemon has to go through so many bytes.
  Message ask(control::Request request, std::uint64_t bytes = 0) const;
  [[nodiscard]] const WaitLimit& limit() const { return cluster.limit(); }

  const Cluster& cluster;
  std::string job = {};  // whose objects it sees, if not the cluster's own job's
  // Is told each name that is published or restored.
  std::function<void(const std::string&)> note_use = [](const std::string& /*name*/) {};
  Transaction* transaction = nullptr;  // in which publications wait for their names
  std::string hold = {};               // for a save from followers
};

// Tells the daemon what has been saved, so that it can refuse to stop with anything else.
class SaveNotice {
 public:
  SaveNotice();
  // For the request that opens each object, before it is read.
  [[nodiscard]] const std::string& id() const { return id_; }
  // Once they are on the disk. That stands though the daemon has gone, so this does not fail.
  void confirm(const DaemonLink& link) const;

 private:
  std::string id_;
};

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

  // One of these, then commit(). The caller fills a table.
  const Table& draft_table(const Spec& spec);
  void draft_image(const char* kind, std::span<const BatchSlot> slots);
  // What came from a file counts as saved.
  enum class Source : bool { kMemory, kFile };
  void commit(Source source = Source::kMemory);

 private:
  const DaemonLink& link_;
  Drafted object_;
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
