#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <memory_resource>
#include <span>

#include "ops/shard.h"

namespace mvd::core {

// Checked bags, with the padding taken out. Each id that is left is an entry.
struct Bags {
  mvd_pooling pooling;
  mvd_rows given_ids;
  Ids ids;
  std::span<const std::uint32_t> offsets;  // into `ids`
  const std::uint32_t* positions;  // where each entry was among the ids given; null if unmoved
  const void* weights;             // for each entry, or null
  std::int64_t* winners;
  std::size_t stride = 0;  // in elements, between the bags' rows in the buffer; 0 if packed

  [[nodiscard]] std::size_t stride_for(std::size_t cols) const {
    return stride != 0 ? stride : cols;
  }
  // From the first bag's row to the end of the last one's.
  [[nodiscard]] std::size_t extent(std::size_t cols) const {
    return count() > 0 ? (count() - 1) * stride_for(cols) + cols : 0;
  }
  [[nodiscard]] std::size_t count() const { return offsets.size() - 1; }
  [[nodiscard]] std::size_t position(std::size_t entry) const {
    return positions != nullptr ? positions[entry] : entry;
  }
  template <class T>
  [[nodiscard]] T weight(std::size_t entry) const {
    return weights != nullptr ? static_cast<const T*>(weights)[entry] : 1;
  }
};

// Also checks that the call's buffer has a row for each bag. The result lasts until this thread
// checks other bags.
Bags checked_bags(const Schema& shard, const mvd_bags& given, const Call& buffer);

// The same for one of a call's features: its offsets may pick any stretch of the ids, and its rows
// are `stride` apart in a buffer that may go on after them. The result lasts as `memory` does.
Bags checked_feature(const Schema& shard, mvd_bags given, Call buffer, std::size_t stride,
                     std::pmr::memory_resource& memory);

// Stores a row for each bag.
void pool(const Shard& shard, const Bags& bags, std::byte* out, const Caller& caller,
          unsigned threads);

}  // namespace mvd::core
