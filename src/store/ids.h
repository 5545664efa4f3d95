#pragma once

#include <mvd/mvd.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <string>

#include "base/scratch.h"

namespace mvd::core {

// The form of a list of string keys inside the engine: 64-bit ids, each the address of a StringKey.
// Only StringKeys makes such ids, and no request can have this form.
inline constexpr std::int32_t kRowsOfStringKeys = 0x5354;

// Ids or keys of any of the four types, read as 64 bits.
struct Ids {
  const void* data;
  std::size_t count;
  bool wide = true;
  std::uint32_t sign = 0;  // the sign bit, if they are narrow and signed

  [[gnu::always_inline]] std::uint64_t operator[](std::size_t i) const {
    return wide ? static_cast<const std::uint64_t*>(data)[i]
                : std::uint64_t{static_cast<const std::uint32_t*>(data)[i] ^ sign} - sign;
  }

  // For loops with no branch, over ids that are known to be below 2^32.
  [[gnu::always_inline]] std::size_t stride() const { return wide ? 8 : 4; }
  [[gnu::always_inline]] static std::uint32_t low_half(const std::byte* id) {
    static_assert(std::endian::native == std::endian::little);
    std::uint32_t half = 0;
    std::memcpy(&half, id, sizeof half);
    return half;
  }

  [[nodiscard]] Ids slice(std::size_t first, std::size_t length) const {
    return {static_cast<const std::byte*>(data) + first * stride(), length, wide, sign};
  }
};

constexpr bool has_ids(const mvd_rows& rows) { return rows.form >= MVD_ROWS_I32; }

constexpr bool is_same_selection(const mvd_rows& a, const mvd_rows& b) {
  return a.form == b.form && a.count == b.count && a.first == b.first && a.ids == b.ids;
}

// The ids of a selection that has some; for a range, none.
constexpr Ids ids_of(const mvd_rows& rows) {
  return {rows.ids, has_ids(rows) ? rows.count : 0,
          rows.form == MVD_ROWS_I64 || rows.form >= MVD_ROWS_U64,
          rows.form == MVD_ROWS_I32 ? 1U << 31 : 0};
}

// The ids of a selection, or those of a range, spelled out until this thread's next call.
inline Ids as_ids(const mvd_rows& rows) {
  if (has_ids(rows)) return ids_of(rows);
  thread_local Scratch<std::uint64_t> scratch;
  const std::span<std::uint64_t> spelled = scratch.take(rows.count);
  std::iota(spelled.begin(), spelled.end(), rows.first);
  return {spelled.data(), spelled.size()};
}

// An id as its caller wrote it, for messages.
std::string shown_id(const mvd_rows& rows, std::uint64_t id);

// Some of a selection that is a range or ids.
inline mvd_rows slice_of(const mvd_rows& rows, std::uint64_t first, std::uint64_t count) {
  if (!has_ids(rows)) return mvd_range(rows.first + first, count);
  return {rows.form, count, 0, ids_of(rows).slice(first, count).data};
}

// The i-th id of a selection of any form.
[[gnu::always_inline]] inline std::uint64_t id_at(const mvd_rows& rows, std::size_t i) {
  return has_ids(rows) ? ids_of(rows)[i] : (rows.form == MVD_ROWS_RANGE ? rows.first : 0) + i;
}

}  // namespace mvd::core
