#include "store/key_list.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "simd/largest.h"
#include "store/layout.h"

namespace mvd::core {
namespace {

using Length = std::uint16_t;
static_assert(kMaxKeyBytes == static_cast<Length>(~0U));

}  // namespace

void pack_string(std::string_view text, PackedKeys& packed) {
  if (text.size() > kMaxKeyBytes) {
    fail(MVD_LIMIT, "the key {} is {} bytes long; the limit is {}", shown_text(text), text.size(),
         kMaxKeyBytes);
  }
  const auto length = static_cast<Length>(text.size());
  packed.append(std::as_bytes(std::span(&length, 1)));
  packed.append(std::as_bytes(std::span(text)));
}

void pack_key(const Spec& spec, std::uint64_t key, PackedKeys& packed) {
  if (spec.has_strings()) return pack_string(string_key(key).text, packed);
  packed.append(std::as_bytes(std::span(&key, 1)));
}

PackedKeys pack_keys(const Spec& spec, const Ids& keys) {
  PackedKeys packed;
  packed.reserve(keys.count * sizeof(std::uint64_t));
  for (std::size_t i = 0; i < keys.count; ++i) pack_key(spec, keys[i], packed);
  return packed;
}

std::string_view take_string(std::span<const std::byte>& packed) {
  Length length = 0;
  if (packed.size() >= sizeof length) std::memcpy(&length, packed.data(), sizeof length);
  if (packed.size() < sizeof length + length) fail(MVD_INVALID, "a list of keys is cut short");
  const std::string_view text(reinterpret_cast<const char*>(packed.data()) + sizeof length, length);
  packed = packed.subspan(sizeof length + length);
  return text;
}

std::size_t count_strings(std::span<const std::byte> packed) {
  std::size_t count = 0;
  for (; !packed.empty(); ++count) take_string(packed);
  return count;
}

KeyList::KeyList(mvd_key_type type, PackedKeys packed) : has_strings_(type == MVD_KEY_STRING) {
  if (!has_strings_) {
    if (packed.size() % sizeof(std::uint64_t) != 0)
      fail(MVD_INVALID, "a list of keys is cut short");
    ids_ = std::move(packed);
    return;
  }
  text_ = std::move(packed);
  std::span<const std::byte> rest = text_;
  strings_.resize(count_strings(rest));
  ids_.resize(strings_.size() * sizeof(std::uint64_t));
  for (std::size_t i = 0; i < strings_.size(); ++i) {
    strings_[i] = StringKey::checked(take_string(rest), i);
    ids()[i] = strings_[i].id();
  }
}

void KeyList::sort(bool is_signed) {
  is_signed_ = is_signed;
  if (has_strings_) {
    std::ranges::sort(strings_, {}, &StringKey::text);
    for (std::size_t i = 0; i < strings_.size(); ++i) ids()[i] = strings_[i].id();
    return;
  }
  const std::uint64_t flipped = is_signed ? std::uint64_t{1} << 63 : 0;
  std::ranges::sort(ids(), {}, [flipped](std::uint64_t key) { return key ^ flipped; });
}

std::uint64_t signs_of(const mvd_rows& keys) {
  if (keys.count == 0) return 0;
  if (keys.form == MVD_ROWS_I32 || keys.form == MVD_ROWS_I64) return KeyHistory::kSigned;
  static const Largest largest = largest_loop();
  const std::uint64_t last = keys.form == MVD_ROWS_U64 ? largest(keys.ids, keys.count, true)
                             : keys.form == MVD_ROWS_RANGE
                                 ? keys.first | (keys.first + keys.count - 1)
                                 : 0;
  return last > INT64_MAX ? KeyHistory::kPastSigned : 0;
}

}  // namespace mvd::core
