// The types that a table computes in. Every switch over them has no default, and a
// missing case is an error, so a new one does not compile until each place knows it.
#pragma once

#include <mvd/mvd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace mvd::core {

enum class Element : std::uint8_t { kF32, kF64, kI32, kI64 };

// `what` is what the type would have to be.
[[noreturn]] void reject_type(mvd_type type, std::string_view what);
std::string_view type_name(mvd_type type);

// What a table may store. codec.h has the narrow ones.
inline constexpr std::array<mvd_type, 7> kTableTypes = {MVD_F32,  MVD_F64, MVD_I32, MVD_I64,
                                                        MVD_BF16, MVD_F16, MVD_I8};
std::optional<mvd_type> table_type_named(std::string_view name);
void check_table_type(mvd_type type);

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

}  // namespace mvd::core
