// How an operation names records and their planes to the store, and what it is shown of them.
//
// Offsets and sizes count bytes of values in the type that the table computes in, row after row.
// Only the store knows where those are, and what they are stored as.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "shm/stripes.h"
#include "store/codec.h"
#include "store/ids.h"
#include "store/optimizer.h"

namespace mvd::core {

// A row of a matrix or an element of an array, if rows are not cut into chunks.
struct Row {
  std::uint64_t id;
};

// Consecutive values of a table that has no keys.
struct Run {
  [[nodiscard]] std::uint64_t bytes() const { return end - begin; }

  std::uint64_t begin;
  std::uint64_t end;
};

// A key, and the row that it was in when its stripe had that word.
struct Located {
  static constexpr std::uint64_t kUnknown = kHolderMask;  // a word that no stripe ever has

  // It is seldom needed, so it is left where it is.
  [[nodiscard]] std::uint64_t key() const { return keys[position]; }

  Ids keys;
  std::size_t position;
  std::uint64_t stripe;
  std::uint64_t row = 0;
  std::uint64_t word = kUnknown;
};

// What an update does about a key that the table lacks.
enum class IfAbsent : std::uint8_t {
  kSkip,
  kInsert,     // the kernel gets its initial values, and state of zeros
  kOverwrite,  // the same for a kernel that does not read the old values
  kAdmit,      // as kInsert, though the key would have to wait
};

// What a keyed table has no room for.
enum class Lack : std::uint8_t { kNothing, kRow, kCells, kLines };

// The planes that an update changes together. RecordFormat::planes() makes one.
struct PlaneSet {
  static constexpr std::size_t kMostShaped = 1 + Optimizer::kMostParts;

  std::size_t shaped = 0;   // how many are shaped as the values are; they come first
  bool has_values = false;  // as the first of those
  bool has_row_value = false;
  Rounding rounding = Rounding::kStochastic;  // of narrow values, for Store::update()
  std::array<std::uint64_t, kMostShaped> origins = {};
  std::uint64_t row_values = 0;
};
static_assert(PlaneSet::kMostShaped + 1 <= Slot::kMostExtents);

// The same for inner loops: the values and so many parts of the state.
template <std::size_t kParts, bool kHasRowValue>
struct FixedPlaneSet {
  FixedPlaneSet() = default;
  explicit FixedPlaneSet(const PlaneSet& given) : row_values(given.row_values) {
    for (std::size_t plane = 1; plane < shaped; ++plane) origins[plane] = given.origins[plane];
  }

  static constexpr std::size_t shaped = 1 + kParts;
  static constexpr bool has_values = true;
  static constexpr bool has_row_value = kHasRowValue;
  std::array<std::uint64_t, shaped> origins = {};
  std::uint64_t row_values = 0;
};
using OnlyValues = FixedPlaneSet<0, false>;

// What one commit changes, plane by plane. A kernel reads `from` and fills `to`, which may be the
// same memory unless the kernel copies.
struct Change {
  template <class T>
  using EachPlane = std::array<T*, Slot::kMostExtents>;

  std::uint64_t offset;    // of the first value; 0 for a new key
  std::size_t bytes;       // in each shaped plane
  std::size_t row_values;  // how many doubles the last plane has, if it is the row values
  // The values that `from` has: these, and those of the commits that follow under the same lock.
  std::size_t held_bytes;
  EachPlane<const std::byte> from;
  EachPlane<std::byte> to;
  EachPlane<std::byte> stored;  // only for a kernel's copy()
  Noise noise;                  // only for a kernel that rounds
};

// The records of a change that is being made, whose lock is therefore held.
struct Held {
  std::uint64_t offset;
  std::size_t bytes;
};

}  // namespace mvd::core
