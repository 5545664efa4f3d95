// The types that a table computes in, and stores. Every switch over them has no default, and a
// missing case is an error, so a new one does not compile until each place knows it.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mvd::core {

enum class Element : std::uint8_t { kF32, kF64, kI32, kI64 };

// `what` is what the type would have to be.
[[noreturn]] void reject_type(mvd_type type, std::string_view what);
std::string_view type_name(mvd_type type);

// Where a number from outside becomes a type.
constexpr Element element_of(mvd_type type) {
  switch (type) {
    case MVD_F32: return Element::kF32;
    case MVD_F64: return Element::kF64;
    case MVD_I32: return Element::kI32;
    case MVD_I64: return Element::kI64;
    default: reject_type(type, "f32, f64, i32 or i64");
  }
}

// Returns visit(T()) for the element's C++ type.
template <class Visit>
constexpr auto visit_type(Element element, const Visit& visit) {
  switch (element) {
    case Element::kF32: return visit(float{});
    case Element::kF64: return visit(double{});
    case Element::kI32: return visit(std::int32_t{});
    case Element::kI64: return visit(std::int64_t{});
  }
  __builtin_unreachable();
}
template <class Visit>
constexpr auto visit_type(mvd_type type, const Visit& visit) {
  return visit_type(element_of(type), visit);
}

// The same for what only floats can do.
template <class Visit>
auto visit_floating(mvd_type type, const Visit& visit) {
  switch (element_of(type)) {
    case Element::kF32: return visit(float{});
    case Element::kF64: return visit(double{});
    case Element::kI32:
    case Element::kI64: break;
  }
  reject_type(type, "f32 or f64");
}

constexpr bool is_floating(mvd_type type) { return type == MVD_F32 || type == MVD_F64; }

constexpr std::size_t element_bytes(Element element) {
  return visit_type(element, [](auto value) { return sizeof value; });
}
constexpr std::size_t element_bytes(mvd_type type) { return element_bytes(element_of(type)); }

// The same with the types that only collectives have.
constexpr std::size_t number_bytes(mvd_type type) {
  switch (type) {
    case MVD_I8:
    case MVD_U8: return 1;
    case MVD_U32: return 4;
    case MVD_U64: return 8;
    default: return element_bytes(type);
  }
}

// Between the type that callers and optimizers compute in, and the one that a table stores.
class Codec {
 public:
  // Throws unless `stored` can stand for `computed`.
  Codec(Element computed, Element stored);

  [[nodiscard]] bool converts() const { return computed_ != stored_; }
  // An offset or a size, in bytes of computed values, as one in bytes of stored values.
  [[nodiscard]] std::uint64_t stored_bytes(std::uint64_t bytes) const { return bytes >> shift_; }

  // `bytes` are those of the computed values.
  void decode(const std::byte* stored, std::byte* computed, std::size_t bytes) const;
  void encode(const std::byte* computed, std::byte* stored, std::size_t bytes) const;

 private:
  Element computed_;
  Element stored_;
  unsigned shift_;
};

}  // namespace mvd::core
