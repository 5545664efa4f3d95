#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ops/shard.h"

namespace mvd::daemon {

// Which key each row of a source's table has. The source says only what its rows hold, so this is
// how a follower learns that a key has gone.
class SourceRows {
 public:
  explicit SourceRows(const core::Spec& spec) : key_type_(spec.key_type) {}

  struct Row {
    std::uint64_t number;
    std::span<const std::byte> key;  // packed; empty if it has none
  };
  // Returns the keys that no row has any more. `copy` has those that rows had before.
  core::KeyList reassign(std::span<const Row> rows, const core::Shard& copy);

 private:
  [[nodiscard]] std::string_view key_of(std::uint64_t row) const;
  void assign(std::uint64_t row, std::string_view key);

  const mvd_key_type key_type_;
  std::vector<std::uint64_t> integers_;
  std::vector<bool> has_integer_;
  std::vector<std::string> strings_;
  // Between instants, a key's new row may come before the news of its old one. For such a key, how
  // many rows have it beyond the first.
  std::unordered_map<std::string, int> surplus_;
};

}  // namespace mvd::daemon
