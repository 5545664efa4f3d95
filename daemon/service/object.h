#pragma once

#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/text.h"
#include "ops/shard.h"
#include "service/allocator.h"
#include "store/tracker.h"
#include "transport/channel.h"

namespace mvd::daemon {

// What has a name in the daemon: a table, or the image of a sparse matrix, batch or snapshot.
class Object {
 public:
  // A restored table is blank too, and may come from a machine with other NUMA nodes.
  enum Contents : std::uint8_t { kInitialValues, kBlank, kToBeRestored, kToBeCopied };
  // A follower's copies of one table count their use together with a `twin`.
  Object(std::string name, core::Spec spec, Allocator& allocator,
         Contents contents = kInitialValues, const Object* twin = nullptr);
  // Room for an image, which a client will fill. `facts` are only listed.
  Object(std::string name, std::string kind, core::Json facts, std::uint64_t bytes,
         Allocator& allocator);
  // A predecessor's, by its record(). If its segment cannot be read, it is lost: it holds its name,
  // so that nobody takes a new table for it, until it is removed or replaced.
  Object(std::uint64_t serial, const core::Json& record, Remains& remains, Allocator& allocator);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& kind() const { return kind_; }
  // Tells it from others that had its name.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  // The same, but twins have one.
  [[nodiscard]] std::uint64_t counters_serial() const { return counters_serial_; }
  // Null unless it is a table.
  [[nodiscard]] const core::Shard* shard() const { return shard_.get(); }
  [[nodiscard]] const core::Segment& segment() const { return *segment_; }

  // What a client needs to map or list it.
  [[nodiscard]] core::Json description() const;
  [[nodiscard]] core::Message lend(bool writable) const;
  // What the journal needs.
  [[nodiscard]] core::Json record() const;

  [[nodiscard]] bool is_lost() const { return !loss_.empty(); }
  // Throws if it is lost.
  void check_whole() const;
  // The same, or if it is of another kind.
  void check_kind(const std::string& wanted) const;
  // Throws if it is a table, and not that shard of so many: a client with another list of daemons
  // must not destroy one shard.
  void check_place(std::uint32_t shard, std::uint32_t shards) const;

  // Changes with every write. For a hogwild table, it reads all the rows.
  [[nodiscard]] std::uint64_t fingerprint() const;
  // Whether it is as it was created, loaded or last saved.
  [[nodiscard]] bool is_saved() const;
  [[nodiscard]] bool was_ever_saved() const;
  void mark_saved() const;
  // A save has all that came before its beginning. False if that one did not take this object.
  void begin_save(const std::string& save) const;
  bool end_save(const std::string& save) const;

  // A random number, for as long as this daemon can tell what has changed in it.
  [[nodiscard]] std::uint64_t incarnation() const { return incarnation_; }
  [[nodiscard]] std::unique_lock<std::mutex> take_turn_at_tracker() const;
  // Of a table, for whoever has the turn.
  [[nodiscard]] core::Tracker& tracker() const { return *tracker_; }

  // Before its records change in a way that leaves no marks.
  void renew_incarnation() const;

  // For the daemon to fill a table through, which then grows as it must. This must outlive it.
  [[nodiscard]] std::unique_ptr<const core::Shard> map_to_fill(const core::Caller& caller) const;
  // Returns once nothing goes on in the background for grow().
  void finish_reserving() const;
  // Gives a table that grows so much. With the daemon's own `caller` it gets some to spare, and if
  // it is large, its next rows are prepared meanwhile.
  void grow(const core::Room& wanted, const std::optional<core::Caller>& caller = {}) const;
  // A copy of a table with so many rows, which has all its writes that succeeded. So this one is
  // marked removed first, also if that then fails.
  [[nodiscard]] std::shared_ptr<const Object> resized(std::uint64_t rows,
                                                      const core::Caller& caller) const;
  void check_room_for(std::uint64_t rows) const;  // of such a copy

  // Where its memory is, from the kernel.
  [[nodiscard]] core::Json pages() const;
  // A table's counters.
  [[nodiscard]] core::Json activity() const;

  // A shard of several has its table's id. While it is sealed, no client can write to it, so a save
  // of it has all that it will ever hold under that id.
  struct Lineage {
    std::uint64_t table = 0;
    bool is_sealed = false;
  };
  [[nodiscard]] bool is_one_of_shards() const { return shard_ && shard_->spec().share.shards > 1; }
  [[nodiscard]] Lineage lineage() const;
  void set_lineage(Lineage lineage) const;
  // False if someone maps it, or it was sealed already.
  bool seal_if_idle() const;
  // Of a table, with that id.
  [[nodiscard]] core::Spec spec(const Lineage& lineage) const;

  // Tells everyone who maps it.
  void mark_removed() const;

 private:
  void adopt_memory(const core::Json& record, Remains& remains);
  [[nodiscard]] core::Room reserved() const;
  void reserve(const core::Room& room) const;

  Allocator& allocator_;
  const std::string name_;
  const std::string kind_;
  const core::Json facts_;
  std::uint64_t serial_ = 0;
  std::uint64_t counters_serial_ = 0;
  std::string loss_;  // why it is lost
  SegmentPtr segment_;
  core::Placement placement_;
  SegmentPtr counters_;
  std::shared_ptr<const core::Shard> shard_;
  std::optional<core::Mapping> image_;

  mutable std::mutex tracking_;
  mutable std::unique_ptr<core::Tracker> tracker_;
  mutable std::atomic<std::uint64_t> incarnation_ = core::random_number();

  mutable std::mutex growing_;
  mutable core::Room ready_;             // our own record, since any writer can change the table's
  mutable std::future<void> reserving_;  // the next step, while writers fill this one

  mutable std::mutex mutex_;  // guards the rest
  mutable core::Room reserved_;
  mutable Lineage lineage_;
  mutable std::optional<std::uint64_t> saved_;
  mutable std::deque<std::pair<std::string, std::uint64_t>> saves_;
};
using ObjectPtr = std::shared_ptr<const Object>;

}  // namespace mvd::daemon
