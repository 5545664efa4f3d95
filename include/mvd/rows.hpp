// The arguments of a table's verbs: which rows, and the buffer that holds their values.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace mvd {

/// A table of the last three is narrow, and its buffers hold float.
enum class Type : mvd_type {
  f32 = MVD_F32,
  f64 = MVD_F64,
  i32 = MVD_I32,
  i64 = MVD_I64,
  bf16 = MVD_BF16,
  f16 = MVD_F16,
  i8 = MVD_I8
};

template <class T>
concept Element = (sizeof(T) == 4 || sizeof(T) == 8) &&
                  (std::floating_point<T> || std::signed_integral<T>);

template <Element T>
inline constexpr Type kTypeOf = std::floating_point<T> ? (sizeof(T) == 4 ? Type::f32 : Type::f64)
                                                       : (sizeof(T) == 4 ? Type::i32 : Type::i64);

/// A vector, array, span or the like, of elements.
template <class R>
concept Buffer = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
    Element<std::ranges::range_value_t<R>>;

/// A buffer that outlives the call it is passed to: not a temporary vector.
template <class R>
concept BorrowedBuffer = Buffer<R> && std::ranges::borrowed_range<R>;

namespace detail {

template <Buffer R>
constexpr mvd_type type_of(const R& /*buffer*/) {
  return static_cast<mvd_type>(kTypeOf<std::ranges::range_value_t<R>>);
}

struct Strings {
  std::vector<std::string> copies;
  std::vector<mvd_string> listed;
};

// Takes ownership of a C handle.
inline std::vector<std::string> strings_in(mvd_string_list* handle) {
  const std::unique_ptr<mvd_string_list, void (*)(mvd_string_list*)> list(handle,
                                                                          mvd_string_list_close);
  std::vector<std::string> strings;
  strings.reserve(mvd_string_list_size(handle));
  for (const auto [data, size] :
       std::span(mvd_string_list_data(handle), mvd_string_list_size(handle)))
    strings.emplace_back(data, size);
  return strings;
}

}  // namespace detail

/// Which rows a call is about. Like a span, it refers to a container's ids and does not own them;
/// ids in braces it copies.
class Rows {
 public:
  static Rows all() { return Rows(mvd_all_rows()); }
  static Rows range(std::uint64_t first, std::uint64_t count) {
    return Rows(mvd_range(first, count));
  }

  /// 32- or 64-bit ids, signed or not, in any order and with any repeats.
  template <std::ranges::contiguous_range R, std::integral Id = std::ranges::range_value_t<R>>
  Rows(const R& ids) : rows_{form_of<Id>(), std::ranges::size(ids), 0, std::ranges::data(ids)} {}
  Rows(std::initializer_list<std::int64_t> ids)
      : rows_(mvd_ids64(nullptr, ids.size())), has_few_(ids.size() <= kFew) {
    if (has_few_) {
      std::ranges::copy(ids, few_.begin());
    } else {
      const auto copies = std::make_shared<const std::vector<std::int64_t>>(ids);
      rows_.ids = copies->data();
      many_ = copies;
    }
  }

  /// The keys of a table of strings: std::string, std::string_view or const char*.
  template <std::ranges::contiguous_range R>
  requires std::convertible_to<std::ranges::range_value_t<R>, std::string_view> Rows(const R& keys)
      : rows_() {
    list_strings(keys, std::make_shared<detail::Strings>());
  }
  template <std::convertible_to<std::string_view> Key>
  Rows(std::initializer_list<Key> keys) : rows_() {
    const auto strings = std::make_shared<detail::Strings>();
    for (const std::string_view key : keys) strings->copies.emplace_back(key);
    list_strings(strings->copies, strings);
  }

  /// The ids, which must be a list of that type.
  template <std::integral Id>
  [[nodiscard]] std::span<const Id> list() const {
    if (rows_.form != form_of<Id>())
      throw Error(MVD_INVALID, "the ids are not a list of that type");
    return {static_cast<const Id*>(handle().ids), rows_.count};
  }

  explicit Rows(const mvd_rows& rows) : rows_(rows) {}
  /// It may point into this object.
  [[nodiscard]] mvd_rows handle() const {
    // Stored in the halves that compilers copy: a load that spans smaller stores would wait for
    // the stores of the call before.
    using Half [[gnu::vector_size(16)]] = std::uint64_t;
    struct Halves {
      Half low, high;
    };
    static_assert(std::endian::native == std::endian::little);
    const void* const ids = has_few_ ? few_.data() : rows_.ids;
    return std::bit_cast<mvd_rows>(Halves{{static_cast<std::uint32_t>(rows_.form), rows_.count},
                                          {rows_.first, reinterpret_cast<std::uintptr_t>(ids)}});
  }

 private:
  friend class Table;

  void list_strings(const auto& keys, const std::shared_ptr<detail::Strings>& strings) {
    strings->listed.reserve(std::ranges::size(keys));
    for (const std::string_view key : keys) strings->listed.push_back({key.data(), key.size()});
    rows_ = mvd_strings(strings->listed.data(), strings->listed.size());
    many_ = strings;
  }

  // Negative unless there is just one.
  [[nodiscard]] std::int64_t only_id() const {
    if (rows_.count != 1) return -1;
    if (has_few_) return few_[0];
    if (rows_.form == MVD_ROWS_RANGE) return static_cast<std::int64_t>(rows_.first);
    if (rows_.ids == nullptr) return -1;
    switch (rows_.form) {
      case MVD_ROWS_I32: return first_as<std::int32_t>();
      case MVD_ROWS_U32: return first_as<std::uint32_t>();
      case MVD_ROWS_I64:
      case MVD_ROWS_U64: return first_as<std::int64_t>();
      default: return -1;
    }
  }

  template <class Id>
  [[nodiscard]] std::int64_t first_as() const {
    // A misaligned list goes the long way, which refuses it.
    if (reinterpret_cast<std::uintptr_t>(rows_.ids) % sizeof(Id) != 0) return -1;
    Id id = 0;
    std::memcpy(&id, rows_.ids, sizeof id);
    return id;
  }

  template <class Id>
  static constexpr std::int32_t form_of() {
    static_assert(sizeof(Id) == 4 || sizeof(Id) == 8, "ids are 32- or 64-bit integers");
    if (std::is_signed_v<Id>) return sizeof(Id) == 4 ? MVD_ROWS_I32 : MVD_ROWS_I64;
    return sizeof(Id) == 4 ? MVD_ROWS_U32 : MVD_ROWS_U64;
  }

  static constexpr std::size_t kFew = 4;

  mvd_rows rows_;
  bool has_few_ = false;
  std::array<std::int64_t, kFew> few_{};
  std::shared_ptr<const void> many_;
};

}  // namespace mvd
