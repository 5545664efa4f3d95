// The rows of a keyed table that no key has.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "shm/placement.h"
#include "store/edit.h"
#include "store/key_map.h"

namespace mvd::core {

// Writers on different CPUs take rows from different pools, each under an inner lock of its own.
// A pool has a list of rows that were freed, and a range of fresh ones from the common source.
// Between commits, each of the source's first `used` rows belongs to one key or to one pool.
class RowSupply {
 public:
  static constexpr std::size_t kPools = 16;
  static constexpr std::size_t kLocks = kPools + 1;  // the last is the source's

  // It is at stripes.inner, where zeros are a supply that has given nothing out.
  RowSupply(const Stripes& stripes, const KeyMap& map, std::uint64_t row_bytes);

  // The writer holds a stripe for all of these. This returns a pool that has a row, with its lock
  // taken; or nothing, if none had one when it was looked at. It may use the redo buffer.
  [[nodiscard]] std::optional<std::size_t> reserve(Writer& writer) const;
  // With that pool's lock held:
  [[nodiscard]] std::uint64_t next_row(std::size_t pool) const;
  void take(Edit& edit, std::size_t pool) const;
  enum class Cause : bool { kErased, kEvicted };
  void give_back(Edit& edit, std::size_t pool, std::uint64_t row, Cause cause) const;
  static std::size_t pool_of(const Writer& writer) { return writer.slot_number() % kPools; }

  // The first rows, which have memory. If the table grows, the daemon raises it once more do.
  [[nodiscard]] std::uint64_t ready() const;
  void set_ready(std::uint64_t rows) const;
  // The first rows, which have left the source.
  [[nodiscard]] std::uint64_t used() const;

  // None of these waits, so each may miss the change that a dead writer has left to be finished.
  struct Totals {
    std::uint64_t insertions = 0;
    std::uint64_t removals = 0;  // by erasure or eviction
    std::uint64_t evictions = 0;
  };
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] std::uint64_t key_count() const;
  // Exactly the rows that keys have, if no writer is at work; nothing if some were freed.
  [[nodiscard]] std::optional<std::vector<RowRange>> packed_rows() const;

 private:
  struct Pool {
    Link free;
    std::uint32_t next;
    std::uint32_t end;
    std::uint32_t unused;
    Totals totals;
  };
  struct Source {
    std::uint64_t used;
    std::uint64_t ready;
  };

  [[nodiscard]] Pool* pool_at(std::size_t pool) const { return beside_lock<Pool>(*stripes_, pool); }
  [[nodiscard]] Source* source() const { return beside_lock<Source>(*stripes_, kPools); }

  [[nodiscard]] bool has_row(std::size_t pool) const;
  [[nodiscard]] std::optional<std::size_t> choose(std::size_t own) const;
  void refill(Writer& writer, std::size_t pool) const;

  const Stripes* stripes_;
  KeyMap map_;
  std::uint64_t batch_;  // rows that a pool takes from the source at a time
};

}  // namespace mvd::core
