#include "store/element.h"

#include <algorithm>

#include "base/error.h"

namespace mvd::core {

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
    case MVD_F16: return "f16";
    case MVD_BF16: return "bf16";
    default: return "an unknown type";
  }
}

std::optional<mvd_type> table_type_named(std::string_view name) {
  for (const mvd_type type : kTableTypes) {
    if (name == type_name(type)) return type;
  }
  return std::nullopt;
}

void check_table_type(mvd_type type) {
  if (std::ranges::count(kTableTypes, type) == 0)
    reject_type(type, "f32, f64, i32, i64, bf16, f16 or i8");
}

}  // namespace mvd::core
