// Which shard has a row, and where. Daemons store their shards, so none of this may change.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "store/string_keys.h"

namespace mvd::core {

// Rows are dealt out in blocks, round robin, and keys by their hash.
class Sharding {
 public:
  // A block is large enough to copy at speed and to cut no chunk of an array, and small enough that
  // the hot rows at the start of a vocabulary spread out.
  static constexpr std::uint64_t kBlockBytes = 1024;

  // Of the table, or of any of its shards.
  Sharding(const Spec& spec, std::uint64_t shards)
      : shards_(shards),
        shift_(std::bit_width(std::max<std::uint64_t>(
                   1, kBlockBytes / (spec.cols * element_bytes(spec.type)))) -
               1),
        is_keyed_(spec.kind == MVD_KIND_KEYED),
        has_strings_(spec.has_strings()) {}

  [[nodiscard]] std::uint64_t block_rows() const { return std::uint64_t{1} << shift_; }

  [[nodiscard]] std::uint64_t shard_of(std::uint64_t id) const {
    return is_keyed_ ? shard_of_hash(hash_of(has_strings_ ? string_key(id).hash : id))
                     : (id >> shift_) % shards_;
  }
  // Of a key's word. Its high bits choose the shard.
  [[nodiscard]] static std::uint64_t hash_of(std::uint64_t word);
  [[nodiscard]] std::uint64_t shard_of_hash(std::uint64_t hash) const {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(hash) * shards_ >> 64);
  }
  [[nodiscard]] std::uint64_t in_shard(std::uint64_t id) const {
    return is_keyed_ ? id : (id >> shift_) / shards_ << shift_ | (id & (block_rows() - 1));
  }
  [[nodiscard]] std::uint64_t in_table(std::uint64_t row, std::uint64_t shard) const {
    return is_keyed_ ? row
                     : ((row >> shift_) * shards_ + shard) << shift_ | (row & (block_rows() - 1));
  }

  // How many of the rows before `end` the shard has.
  [[nodiscard]] std::uint64_t rows_before(std::uint64_t end, std::uint64_t shard) const {
    const std::uint64_t round = block_rows() * shards_;
    const std::uint64_t last = end % round;
    return end / round * block_rows() +
           std::min(last - std::min(last, shard << shift_), block_rows());
  }

 private:
  std::uint64_t shards_;
  std::uint64_t shift_;
  bool is_keyed_;
  bool has_strings_;
};

// The spec of one shard of a table, and the way back. With one shard, both change nothing.
Spec shard_spec(Spec table, std::uint32_t shard, std::uint32_t shards, std::uint64_t table_id);
Spec table_spec(Spec shard);

// The id that a row of a shard has in its table; of a key, its word.
inline std::uint64_t id_in_table(const Spec& spec, std::uint64_t row) {
  if (spec.kind == MVD_KIND_KEYED) return word_of(spec, row);
  const Spec::Share& share = spec.share;
  return share.shards == 1 ? row : Sharding(spec, share.shards).in_table(row, share.shard);
}

}  // namespace mvd::core
