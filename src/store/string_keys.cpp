#include "store/string_keys.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "store/key_list.h"
#include "store/lists.h"

namespace mvd::core {

StringKey StringKey::checked(std::string_view text, std::size_t position) {
  if (text.size() > kMaxKeyBytes) {
    fail(MVD_LIMIT, "the key at position {}, {}, is {} bytes long; the limit is {}", position,
         shown_text(text), text.size(), kMaxKeyBytes);
  }
  if (!is_utf8(text))
    fail(MVD_INVALID, "the key at position {}, {}, is not UTF-8", position, shown_text(text));
  return {text, XXH3_64bits(text.data(), text.size())};
}

StringKey*& StringKeys::slot_of(const StringKey& key) {
  for (std::size_t at = key.hash;; ++at) {
    StringKey*& slot = slots_[at & (slots_.size() - 1)];
    if (slot == nullptr || (slot->hash == key.hash && slot->text == key.text)) return slot;
  }
}

void StringKeys::reserve(std::size_t count) {
  if (2 * count <= slots_.size()) return;
  for (StringKey* const key :
       std::exchange(slots_, std::vector<StringKey*>(std::bit_ceil(2 * count)))) {
    if (key != nullptr) slot_of(*key) = key;
  }
}

// All are hashed first, so that the strings' cache misses overlap.
template <class Next>
mvd_rows StringKeys::take(std::size_t count, const Next& next) {
  std::pmr::polymorphic_allocator<> allocator(&memory_);
  auto* const keys = allocator.allocate_object<StringKey>(count);
  auto* const ids = allocator.allocate_object<std::uint64_t>(count);
  for (std::size_t i = 0; i < count; ++i) new (keys + i) StringKey(StringKey::checked(next(i), i));
  reserve(count_ += count);
  for (std::size_t i = 0; i < count; ++i) {
    StringKey*& slot = slot_of(keys[i]);
    if (slot == nullptr) slot = keys + i;
    ids[i] = slot->id();
  }
  return {kRowsOfStringKeys, count, 0, ids};
}

mvd_rows StringKeys::take(const mvd_rows& strings) {
  if (strings.count > kMaxStepIds)
    fail(MVD_LIMIT, "{} strings are past the limit of {} in a call", strings.count, kMaxStepIds);
  if (strings.count > 0 && is_null_or_misaligned(strings.ids, alignof(mvd_string)))
    fail(MVD_INVALID, "the pointer to {} strings is null or misaligned", strings.count);
  return take(strings.count, [&](std::size_t i) {
    const auto [data, size] = static_cast<const mvd_string*>(strings.ids)[i];
    if (size == 0) return std::string_view("");
    if (data == nullptr) fail(MVD_INVALID, "the key at position {} is NULL", i);
    return std::string_view(data, size);
  });
}

mvd_rows StringKeys::unpack(std::span<const std::byte> packed) {
  return take(count_strings(packed), [&](std::size_t /*i*/) { return take_string(packed); });
}

void StringKeys::copy_text() {
  for (StringKey* const key : slots_) {
    if (key == nullptr) continue;
    auto* const copy = static_cast<char*>(memory_.allocate(key->text.size() + 1, 1));
    key->text = {copy, key->text.copy(copy, key->text.size())};
  }
}

}  // namespace mvd::core
