#pragma once

#include <mvd/mvd.h>

#include <cstdint>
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

// Stores a row for each bag.
void pool(const Shard& shard, const Bags& bags, std::byte* out, const Caller& caller,
          unsigned threads);

}  // namespace mvd::core
