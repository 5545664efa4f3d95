// How often the keys that have no row yet were written.
#pragma once

#include <cstdint>
#include <functional>

#include "store/key_text.h"

namespace mvd::core {

// A key that waits has an entry of 32 bits: some of its hash, and its count. Twelve more bits of
// the hash choose a part, which is a table with linear probing that grows by itself. A sketch would
// have to be sized beforehand, and admits every key once it is full.
//
// The counts have no redo. A writer that dies among them can only make some keys wait longer.
class Admission {
 public:
  static constexpr std::size_t kParts = 1 << 12;
  static constexpr std::size_t kFirstLock = KeyText::kLock + 1;
  static constexpr std::size_t kLocks = 16;

  // A part's size is a number of cache lines. This many hold the keys that may wait for so many
  // rows.
  static std::uint64_t lines_for(std::uint64_t rows);
  static std::uint64_t most_lines(std::uint64_t rows, bool evicts);
  static std::uint64_t bytes_for(std::uint64_t lines);

  // With zeros, no key waits.
  Admission(std::byte* memory, std::uint32_t admit_after, std::uint64_t most);

  // For these, the writer holds a stripe. This counts a write, unless it is the one that admits the
  // key. A part that is full and cannot hope for more lines forgets another key.
  enum class Verdict : std::uint8_t { kWaits, kDue, kLacksRoom };
  [[nodiscard]] Verdict count(Writer& writer, std::uint64_t word, std::uint64_t hoped) const;
  void forget(Writer& writer, std::uint64_t word) const;
  // One that list() gave, of a table with the same admit_after. False for want of room.
  [[nodiscard]] bool add(Writer& writer, std::uint64_t listed, std::uint64_t hoped) const;

  // The rest takes no lock, so beside writers it may miss a key.
  [[nodiscard]] bool is_due_within(std::uint64_t word, std::uint64_t writes) const;
  // Of the part with that number. Each has the high bits of its key's Sharding::hash_of(), and its
  // count in the low ones.
  void list(std::size_t number, const std::function<void(std::uint64_t)>& visit) const;
  [[nodiscard]] std::uint64_t key_count() const;

  // The lines that have memory in each part, and those that a full part needs to grow.
  [[nodiscard]] std::uint64_t ready() const;
  void set_ready(std::uint64_t lines) const;
  [[nodiscard]] static std::uint64_t lines_after(std::uint64_t lines);

 private:
  struct Size {
    std::uint32_t lines;
    std::uint32_t entries;
  };
  class Part;

  [[nodiscard]] std::size_t part_of(std::uint64_t hash) const;
  [[nodiscard]] std::size_t lock_of(std::uint64_t hash) const {
    return kFirstLock + part_of(hash) % kLocks;
  }
  [[nodiscard]] std::uint32_t tag_of(std::uint64_t hash) const;
  [[nodiscard]] bool put(Part part, std::uint32_t entry, std::uint64_t hoped) const;

  std::uint64_t* ready_;
  Size* sizes_;
  std::uint32_t* entries_;
  std::uint32_t admit_after_;
  unsigned count_bits_;
  std::uint64_t most_;
};

}  // namespace mvd::core
