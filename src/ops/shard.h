#pragma once

#include <mvd/mvd.h>

#include <memory>
#include <optional>
#include <string>

#include "shm/counters.h"
#include "shm/mapping.h"
#include "shm/stripes.h"
#include "store/key_index.h"
#include "store/schema.h"

namespace mvd::core {

// Measured: waking a thread costs about what moving 1 MiB does.
inline constexpr std::size_t kParallelBytes = 2 << 20;

// Small enough to balance threads that start late, large enough that taking one costs nothing.
inline constexpr std::size_t kPartBytes = 256 << 10;

// A pinned table does not turn stale when it is removed.
enum class Pinning : bool { kNone, kPinned };

// A table's rows in shared memory, and the engine that every process runs on them.
// All members may be called from any thread.
class Shard : public Schema {
 public:
  // Writes the header and the initial values into a new segment of Layout(spec).segment_bytes.
  static void format(const Mapping& mapping, const Spec& spec, unsigned threads,
                     const NodeSet& partitions = {});

  Shard(std::string name, const Spec& spec, Mapping mapping, Pinning pinning = Pinning::kNone,
        std::optional<Mapping> counters = {});
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  // Carries out a checked call.
  void run(const Call& call, const Caller& caller, unsigned threads = 1) const;

  // Two ways to move one row, if has_plain_rows(). Neither counts it.
  [[nodiscard]] const std::array<RowPath::Loop, 3>& row_loops() const { return loops_.one; }
  void run_row(Verb verb, std::uint64_t id, std::byte* values, const Caller& caller) const {
    loops_.batch[static_cast<int>(verb)](layout_, stripes_, {{&id, 1}, nullptr, values}, caller);
  }
  [[nodiscard]] bool has_plain_rows() const { return !index_ && layout_.blocks_per_row == 1; }

  static constexpr Event event_of(Verb verb) {
    return verb == Verb::kGet ? Event::kRead : Event::kWrite;
  }
  // Once for each call that a user makes, or each piece of it that comes over TCP.
  [[gnu::always_inline]] void count(Verb verb, std::uint64_t rows, const Caller& caller) const {
    if (rows > 0) counters_.count(event_of(verb), {1, rows - 1}, caller);
  }

  // A Get of checked ids, on this thread.
  void get(const Ids& ids, std::byte* values, const Caller& caller) const {
    run_batch({Verb::kGet, {}, spec_.type, values, ids.count * spec_.cols}, caller,
              {ids, nullptr, values});
  }

  // The same for bytes of a table that has no keys. Each block's share of them is from one instant.
  void get_bytes(std::uint64_t offset, std::size_t bytes, std::byte* values,
                 const Caller& caller) const {
    run_bytes({Verb::kGet, {}, spec_.type, values, 0}, caller, offset, offset + bytes, values);
  }

  void mark_removed(bool removed = true) const { header_->removed = removed ? 1 : 0; }
  [[nodiscard]] bool is_removed() const {
    return header_->removed.load(std::memory_order_relaxed) != 0;
  }

  // Those on the calling thread's NUMA node if they are partitioned, and else all.
  [[nodiscard]] RowRange near_rows() const;

  [[nodiscard]] const Counters& counters() const { return counters_; }
  [[nodiscard]] const Stripes& stripes() const { return stripes_; }
  [[nodiscard]] const KeyIndex* index() const { return index_ ? &*index_ : nullptr; }
  [[nodiscard]] const Mapping& mapping() const { return mapping_; }
  [[nodiscard]] const char* simd_target() const { return loops_.target; }

 private:
  void run_ids(const Call& call, const Ids& ids, const Caller& caller, unsigned threads) const;
  void run_range(const Call& call, const Caller& caller, unsigned threads) const;
  void run_bytes(const Call& call, const Caller& caller, std::uint64_t begin, std::uint64_t end,
                 std::byte* values) const;
  void run_batch(const Call& call, const Caller& caller, const Batch& batch) const;
  void run_share(const Call& call, const Ids& ids, const Caller& caller, unsigned part,
                 unsigned parts) const;

  const Mapping mapping_;
  TableHeader* const header_;
  const Stripes stripes_;
  std::optional<KeyIndex> index_;
  const Counters counters_;
};

}  // namespace mvd::core
