#include "follow/source_rows.h"

#include <cstring>

namespace mvd::daemon {

std::string_view SourceRows::key_of(std::uint64_t row) const {
  if (row < strings_.size()) return strings_[row];
  if (row >= integers_.size() || !has_integer_[row]) return {};
  return {reinterpret_cast<const char*>(&integers_[row]), sizeof integers_[row]};
}

void SourceRows::assign(std::uint64_t row, std::string_view key) {
  if (key_type_ == MVD_KEY_STRING) {
    strings_.resize(std::max(strings_.size(), row + 1));
    strings_[row] = key;
    return;
  }
  integers_.resize(std::max(integers_.size(), row + 1));
  has_integer_.resize(integers_.size());
  has_integer_[row] = !key.empty();
  if (!key.empty()) std::memcpy(&integers_[row], key.data(), sizeof integers_[row]);
}

core::KeyList SourceRows::reassign(std::span<const Row> rows, const core::Shard& copy) {
  std::unordered_map<std::string, int> gained;  // rows
  for (const auto& [row, packed] : rows) {
    const std::string_view key(reinterpret_cast<const char*>(packed.data()), packed.size());
    const std::string_view before = key_of(row);
    if (key == before) continue;
    if (!before.empty()) --gained[std::string(before)];
    if (!key.empty()) ++gained[std::string(key)];
    assign(row, key);
  }
  core::PackedKeys packed;
  for (const auto& [key, count] : gained) packed.append(std::as_bytes(std::span(key)));
  core::KeyList keys(key_type_, std::move(packed));
  std::size_t gone = 0;
  std::size_t next = 0;
  for (auto& [key, count] : gained) {
    const std::uint64_t id = keys.ids()[next++];
    if (copy.index()->find(id) != core::kAbsent) ++count;
    if (const auto more = surplus_.extract(key)) count += more.mapped();
    if (count > 1) surplus_[key] = count - 1;
    if (count == 0) keys.ids()[gone++] = id;
  }
  keys.keep_first(gone);
  return keys;
}

}  // namespace mvd::daemon
