#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "shm/counters.h"
#include "shm/mapping.h"
#include "shm/stripes.h"
#include "store/key_index.h"
#include "store/key_list.h"
#include "store/marks.h"
#include "store/record_format.h"
#include "store/schema.h"

namespace mvd::core {

// A pinned table does not turn stale when it is removed.
enum class Pinning : bool { kNone, kPinned };

// Has the daemon give a table that grows memory for so much in all. Empty if it may not ask.
using Grow = std::function<void(const Room& room, const WaitLimit& limit)>;

class Store;

// Records while they are being read. They may be torn; the read then starts over.
class RecordView {
 public:
  RecordView(const Store& store, Run run) : store_(store), run_(run) {}

  // Within a keyed table, it is the key's row.
  [[nodiscard]] Run run() const { return run_; }
  // They last until this thread next asks a store for values.
  [[nodiscard]] const std::byte* values() const;
  void copy_values(std::byte* out) const;
  // As it is stored.
  void copy(std::size_t plane, std::byte* out) const;

 private:
  const Store& store_;
  Run run_;
};

// A table's records in shared memory. Nothing outside this folder knows where they are: operations
// change them through update() and see them through read(). Inner loops have inlined forms of both,
// in update-inl.h and read-inl.h, of which the ones here are made.
//
// Any thread of any process may call it.
class Store : public Schema {
 public:
  // Writes the header and the initial values into a new segment of Layout(spec).segment_bytes.
  static void format(const Mapping& mapping, const Spec& spec, unsigned threads,
                     const NodeSet& partitions = {});

  Store(std::string name, const Spec& spec, Mapping mapping, Pinning pinning = Pinning::kNone,
        std::optional<Mapping> counters = {}, Grow grow = {});
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  // `fill` is called for each commit, in order.
  using Fill = std::function<void(const Change&)>;
  void update(Run run, const PlaneSet& planes, const Caller& caller, const Fill& fill) const;
  void update(std::uint64_t key, const PlaneSet& planes, IfAbsent if_absent, const Caller& caller,
              const Fill& fill) const;
  // Returns how many of the keys were there.
  [[nodiscard]] std::uint64_t erase(const Ids& keys, const Caller& caller) const;

  // Throws unless a keyed table has, or can get, room for so many keys in all. `brought` of them
  // are the call's.
  void make_room(std::uint64_t keys, std::uint64_t brought, const Caller& caller) const;
  // The same for so many cells of text, beyond those that keys have.
  void make_room_for_text(std::uint64_t cells, const Caller& caller) const;
  // For a writer that found no room for a key, and holds no stripe. It throws, or is worth a new
  // try.
  void make_room(Writer& writer, Lack lack, std::uint64_t key, unsigned tries) const;
  // The most that a part of the keys that wait may have, before it must forget some.
  [[nodiscard]] std::uint64_t lines_to_hope_for() const;
  // Into a table that nobody else sees; as Admission::list() gave them.
  void add_waiting(std::span<const std::uint64_t> counts, const Caller& caller) const;

  // In no order, and in rising order.
  [[nodiscard]] KeyList keys(const Caller& caller) const;
  [[nodiscard]] KeyList sorted_keys(const Caller& caller) const;
  [[nodiscard]] KeyHistory history() const;
  // With those of the keys that have gone.
  [[nodiscard]] std::uint64_t insertions() const {
    return peek(header_->history.removals) + index_->rows().totals().insertions;
  }
  void add_history(const KeyHistory& more) const { header_->history.add(more); }

  // `use` is called for each block's share of the run, and again until it has met no writer.
  using Use = std::function<void(const RecordView&)>;
  void read(Run run, const Caller& caller, const Use& use) const;
  // False if the key is absent.
  [[nodiscard]] bool read(std::uint64_t key, const Caller& caller, const Use& use) const;

  // Calls use(values) on a run of any length, where it lies. False if the result is of no worth:
  // a writer was met, or the values are not stored as they are computed.
  template <class UseValues>
  [[nodiscard]] bool try_read(Run run, const UseValues& use) const {
    return !layout_.codec.converts() && try_read_tile(run, use);
  }
  // The same for a run that is short enough to be decoded, as RecordView::values() does.
  template <class UseValues>
  [[nodiscard]] bool try_read_tile(Run run, const UseValues& use) const {
    const Watch watch(*this, run);
    use(RecordView(*this, run).values());
    return watch.was_stable();
  }
  // try_read() with use(values, bytes) for each run of keys' values. Also false if erasures have
  // left gaps.
  [[nodiscard]] bool try_read_keyed(
      const std::function<void(const std::byte*, std::uint64_t)>& use) const;

  // A hint that the row will be updated soon.
  void expect_update(Row row) const;

  // For whoever takes no lock: a view, or the one that fills a table which nobody else sees yet.
  [[nodiscard]] std::span<std::byte> unlocked_memory(std::size_t plane, Run run) const;
  // Fills such a table's plane from a copy of what it stores.
  void load(std::size_t plane, Run run, const std::byte* from) const;

  // Plain loads. A write succeeds only if they hold after it.
  [[nodiscard]] bool is_current(const Control& control) const {
    return stripes_.is_current(control);
  }
  void check_current(const Control& control) const { stripes_.check_current(control); }
  void mark_removed(bool removed = true) const { header_->removed = removed ? 1 : 0; }
  [[nodiscard]] bool is_removed() const {
    return header_->removed.load(std::memory_order_relaxed) != 0;
  }

  [[nodiscard]] Tenure& tenure() const { return header_->tenure; }
  // Whether it has lost its name or its daemon, or a follower has moved on to another copy.
  [[nodiscard]] bool is_outdated(const Control& control) const {
    return is_removed() || !control.is_current() || !tenure().covers(control.shown());
  }

  // Finishes what writers that have died have left.
  void repair(const Caller& caller) const { stripes_.repair_all(caller); }
  [[nodiscard]] std::uint64_t repairs() const { return header_->repairs; }
  [[nodiscard]] std::int64_t created() const { return header_->created; }
  [[nodiscard]] std::uint64_t salt() const { return header_->salt; }
  // Waits until each lock that is held has been released once, though the table be stale.
  void await_writers(const Caller& caller) const;
  // Changes with every write. For a hogwild table, it reads all the records.
  [[nodiscard]] std::uint64_t fingerprint() const;

  // Those on the calling thread's NUMA node if they are partitioned, and else all.
  [[nodiscard]] RowRange near_rows() const;

  [[nodiscard]] const Counters& counters() const { return counters_; }
  // Null unless it is keyed.
  [[nodiscard]] const KeyIndex* index() const { return index_ ? &*index_ : nullptr; }

  // Null for a hogwild table, whose writers wait for nothing.
  [[nodiscard]] Gate* gate() const { return stripes_.has_locks ? stripes_.gate : nullptr; }

  // For this folder, and for tests of its protocol.
  [[nodiscard]] const Stripes& stripes() const { return stripes_; }
  [[nodiscard]] Marks marks() const { return Marks(stripes_.data + layout_.marks_offset); }
  [[nodiscard]] const Mapping& mapping() const { return mapping_; }

 private:
  // Versions only grow, so the words of some stripes sum to the same after a reading as they did,
  // without their holders, before it, only if no writer met it.
  class Watch {
   public:
    Watch(const Store& store, Run run);
    [[nodiscard]] bool was_stable() const;

   private:
    [[nodiscard]] std::uint64_t sum(std::uint64_t mask) const;

    const Stripes& stripes_;
    std::uint64_t first_ = 0;
    std::uint64_t end_ = 0;
    std::uint64_t before_ = 0;
  };

  [[nodiscard]] bool try_grow(const Room& room, const Caller& caller) const;
  [[nodiscard]] bool try_grow_midway(const Room& room, bool can_do_without,
                                     const Caller& caller) const;
  [[nodiscard]] bool may_ask() const;
  [[noreturn]] void refuse_text() const;
  void make_room_for_row(Writer& writer) const;
  void make_room_for_text(Writer& writer, std::uint64_t cells) const;
  void make_room_to_wait(const Caller& caller) const;

  const Mapping mapping_;
  TableHeader* const header_;
  const Stripes stripes_;
  std::optional<KeyIndex> index_;
  const Counters counters_;
  const Grow grow_;
  mutable std::atomic<std::int64_t> refused_at_ = 0;  // when the daemon last had no memory for it
};

}  // namespace mvd::core
