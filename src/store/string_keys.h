// A string key goes through the engine as a 64-bit id: the address of a StringKey. Equal strings of
// one call have one id, so whatever merges, gathers or splits ids need not know what they are.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "store/ids.h"
#include "store/spec.h"

namespace mvd::core {

struct StringKey {
  // Throws unless it may be a key. `position` is for the message.
  static StringKey checked(std::string_view text, std::size_t position);

  [[nodiscard]] std::uint64_t id() const { return reinterpret_cast<std::uintptr_t>(this); }

  std::string_view text;
  std::uint64_t hash;  // shards and initial values follow from it, so it may never change
};

inline const StringKey& string_key(std::uint64_t id) {
  return *reinterpret_cast<const StringKey*>(id);  // NOLINT(performance-no-int-to-ptr)
}

// The 64 bits that stand for a key in every process. Different strings may have the same.
inline std::uint64_t word_of(const Spec& spec, std::uint64_t id) {
  return spec.has_strings() ? string_key(id).hash : id;
}

// Also for ids from different lists.
inline bool is_same_key(const Spec& spec, std::uint64_t a, std::uint64_t b) {
  return a == b || (spec.has_strings() && string_key(a).text == string_key(b).text);
}

// The table's ids, which have been checked, as a selection.
inline mvd_rows listed(const Spec& spec, std::span<const std::uint64_t> ids) {
  return {spec.has_strings() ? kRowsOfStringKeys : MVD_ROWS_U64, ids.size(), 0, ids.data()};
}

// Gives the strings of one call their ids, which last as long as this and the strings do.
class StringKeys {
 public:
  // Of the form MVD_ROWS_STRINGS, which it checks.
  mvd_rows take(const mvd_rows& strings);
  // As pack_key() has left them.
  mvd_rows unpack(std::span<const std::byte> packed);
  // From now on, the strings need not last.
  void copy_text();

 private:
  template <class Next>
  mvd_rows take(std::size_t count, const Next& next);
  void reserve(std::size_t count);
  StringKey*& slot_of(const StringKey& key);

  std::pmr::monotonic_buffer_resource memory_;
  std::vector<StringKey*> slots_;  // open addressing, at most half full
  std::size_t count_ = 0;
};

}  // namespace mvd::core
