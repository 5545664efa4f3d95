#include "store/element.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace mvd::core {
namespace {

bool is_integral(Element element) {
  return visit_type(element, []<class T>(T) { return std::is_integral_v<T>; });
}

void convert(Element from, const std::byte* in, Element to, std::byte* out, std::size_t count) {
  if (from == to) return static_cast<void>(std::memcpy(out, in, count * element_bytes(to)));
  visit_type(from, [&]<class From>(From) {
    visit_type(to, [&]<class To>(To) {
      std::ranges::transform(reinterpret_cast<const From*>(in),
                             reinterpret_cast<const From*>(in) + count, reinterpret_cast<To*>(out),
                             [](From value) { return static_cast<To>(value); });
    });
  });
}

}  // namespace

void reject_type(mvd_type type, std::string_view what) {
  fail(MVD_INVALID, "the elements must be {}, not {}", what, type_name(type));
}

std::string_view type_name(mvd_type type) {
  switch (type) {
    case MVD_F32: return "f32";
    case MVD_F64: return "f64";
    case MVD_I32: return "i32";
    case MVD_I64: return "i64";
    case MVD_I8: return "i8";
    case MVD_U8: return "u8";
    case MVD_U32: return "u32";
    case MVD_U64: return "u64";
    default: return "an unknown type";
  }
}

Codec::Codec(Element computed, Element stored)
    : computed_(computed),
      stored_(stored),
      shift_(std::countr_zero(element_bytes(computed)) - std::countr_zero(element_bytes(stored))) {
  if (element_bytes(stored) > element_bytes(computed) ||
      is_integral(stored) != is_integral(computed))
    fail(MVD_INVALID, "a table stores its own type, or a narrower one of the same kind");
}

void Codec::decode(const std::byte* stored, std::byte* computed, std::size_t bytes) const {
  convert(stored_, stored, computed_, computed, bytes / element_bytes(computed_));
}

void Codec::encode(const std::byte* computed, std::byte* stored, std::size_t bytes) const {
  convert(computed_, computed, stored_, stored, bytes / element_bytes(computed_));
}

}  // namespace mvd::core
