// The string that each row of a table has as its key.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "store/row_supply.h"

namespace mvd::core {

// A row's head has the start of its string, and a chain of cells the rest. All cells are alike, so
// churn leaves no gaps. Between commits, each of the first `used` cells is free or belongs to one
// head, whether or not a key has that row: a writer that dies leaves them to the row's next key.
class KeyText {
 public:
  static constexpr std::size_t kCellBytes = 32;
  static constexpr std::size_t kLock = RowSupply::kLocks;

  static std::uint64_t most_cells(std::uint64_t rows);
  static std::uint64_t cells_for(std::size_t bytes);

  // Zeros are empty strings. The first cell is never used, so that a link of zero can be followed.
  KeyText(const Stripes& stripes, std::byte* heads, std::byte* cells, std::uint64_t most);

  // With no lock, these hold only if the stripe of the row's key has stayed the same.
  [[nodiscard]] bool is(std::uint64_t row, std::string_view text) const;
  void read(std::uint64_t row, std::string& text) const;
  void expect_head(std::uint64_t row) const { prefetch<Intent::kLater>(heads_ + row); }
  void expect_rest(std::uint64_t row) const {
    prefetch<Intent::kLater>(&cell(heads_[row].chain.first));
  }

  // Of a free row, whose pool's lock is held. They use the redo buffer. False for want of cells.
  [[nodiscard]] bool assign(Writer& writer, std::uint64_t row, std::string_view text) const;
  void clear(Writer& writer, std::uint64_t row) const;

  // Cells that have memory, and those of them that heads have.
  [[nodiscard]] std::uint64_t ready() const;
  void set_ready(std::uint64_t cells) const;
  [[nodiscard]] std::uint64_t taken() const;

 private:
  // The last cell's link means nothing.
  struct [[gnu::packed, gnu::aligned(2)]] Chain {
    std::uint32_t first;
    std::uint16_t bytes;  // of the whole string
  };
  struct Head {
    Chain chain;
    std::array<char, kCellBytes - sizeof(Chain)> text;
  };
  struct Cell {
    std::uint32_t next;
    std::array<char, kCellBytes - sizeof next> text;
  };
  struct Supply {
    std::uint32_t free;  // a chain of `free_count`
    std::uint32_t free_count;
    std::uint32_t used;
  };
  struct Shared {
    Supply supply;
    std::uint32_t ready;
  };

  // Any writer can damage a link.
  [[nodiscard]] Cell& cell(std::uint32_t number) const {
    return cells_[number <= most_ ? number : 0];
  }
  // Calls visit(text) for each piece, until one returns false.
  template <class Visit>
  bool for_each_piece(const Head& head, std::size_t bytes, const Visit& visit) const;

  const Stripes* stripes_;
  Shared* shared_;
  Head* heads_;
  Cell* cells_;
  std::uint64_t most_;
};

}  // namespace mvd::core
