// Keys as they are sent and saved, and as a table lists them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/buffer.h"
#include "store/string_keys.h"

namespace mvd::core {

// One after another: an integer's 8 bytes, or a string's length in 2 bytes and then its text.
using PackedKeys = Buffer<std::byte>;

void pack_key(const Spec& spec, std::uint64_t key, PackedKeys& packed);
PackedKeys pack_keys(const Spec& spec, const Ids& keys);
// Throws if it is too long.
void pack_string(std::string_view text, PackedKeys& packed);
// These throw if the last is cut short.
std::string_view take_string(std::span<const std::byte>& packed);
std::size_t count_strings(std::span<const std::byte> packed);

// Keys with the memory that they need. Two equal strings get different ids.
class KeyList {
 public:
  KeyList() = default;
  // Throws unless they are well formed.
  KeyList(mvd_key_type type, PackedKeys packed);
  KeyList(const Spec& spec, PackedKeys packed) : KeyList(spec.key_type, std::move(packed)) {}

  // Strings go by their bytes.
  void sort(bool is_signed);

  [[nodiscard]] bool has_strings() const { return has_strings_; }
  // As they were sorted.
  [[nodiscard]] bool is_signed() const { return is_signed_; }
  [[nodiscard]] std::size_t size() const { return ids_.size() / sizeof(std::uint64_t); }
  [[nodiscard]] std::span<std::uint64_t> ids() const {
    return {reinterpret_cast<std::uint64_t*>(ids_.data()), size()};
  }
  void keep_first(std::size_t count) { ids_.resize(count * sizeof(std::uint64_t)); }

 private:
  bool has_strings_ = false;
  bool is_signed_ = false;
  PackedKeys text_;
  Buffer<StringKey> strings_;
  PackedKeys ids_;
};

// What writing these keys tells of their sign, for KeyHistory.
std::uint64_t signs_of(const mvd_rows& keys);

}  // namespace mvd::core
