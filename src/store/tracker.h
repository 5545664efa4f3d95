#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "store/store.h"

namespace mvd::core {

using Epoch = std::uint32_t;

// When each block of a table last changed, for any number of savers and followers. It is the
// daemon's own, and for one thread at a time. A keyed table's blocks are its rows.
//
// Whoever calls collect(), and then reads the blocks that have changed since his last such epoch,
// has every write that came before the call.
class Tracker {
 public:
  explicit Tracker(const Store& table);

  // Begins an epoch, and gives it to the blocks that have changed since the last.
  Epoch collect(const Caller& caller);
  [[nodiscard]] bool is_worn_out() const { return epoch_ > UINT32_MAX / 2; }

  // With an epoch of 0, these take all blocks.
  [[nodiscard]] std::uint64_t count_since(Epoch seen) const;
  // Puts up to `most` of them in `blocks`, from `first` on.
  void list_since(Epoch seen, std::uint64_t first, std::size_t most,
                  std::vector<std::uint64_t>& blocks) const;

  // Gets a block's records, plane after plane, and then any key, packed; or nothing for a row that
  // has no key.
  using Take = std::function<void(std::uint64_t block, std::span<const std::byte> contents)>;
  // Of at most Locations::kMost blocks, in their order.
  void read(std::span<const std::uint64_t> blocks, const Caller& caller, const Take& take);

 private:
  static constexpr std::uint64_t kInAGroup = 64;

  void stamp(std::uint64_t block, Epoch epoch);
  template <class Visit>
  void for_each_since(Epoch seen, std::uint64_t first, const Visit& visit) const;
  template <class Visit>
  void for_each_plane(std::uint64_t block, const Visit& visit) const;
  void expect_block(std::uint64_t block) const;
  void copy_block(std::uint64_t block);
  void note_copy(std::uint64_t block, Epoch epoch);
  void read_keyed(std::span<const std::uint64_t> rows, const Stripes& stripes, const Caller& caller,
                  const Take& take);

  const Store& table_;
  // So many blocks follow the first evenly, in each plane.
  std::uint64_t even_blocks_ = 0;
  std::vector<Extent> first_block_;
  Epoch epoch_ = 0;
  std::uint64_t blocks_ = 0;
  Buffer<Epoch> stamps_;
  Buffer<Epoch> latest_;  // in each group of stamps
  // Nothing marks the writes to a hogwild table or its views, so blocks are compared with what was
  // last seen of them.
  Buffer<std::uint64_t> hashes_;
  std::optional<std::uint64_t> fingerprint_;  // of a locked table, before the marks were last taken
  Buffer<std::byte> copy_;
};

}  // namespace mvd::core
