#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace mvd::core {

using Spec = mvd_table_spec;

// Returns the spec with its defaults filled in, or throws what is wrong with it.
Spec checked_spec(std::string_view table, Spec spec);

// Whether two specs describe the same table, initial values aside.
bool same_table(const Spec& a, const Spec& b);

// "10 x 4 f32 matrix", "hogwild i64 array of 7, owned by its job".
std::string describe(const Spec& spec);

std::string_view type_name(mvd_type type);

constexpr std::size_t element_bytes(mvd_type type) {
  return type == MVD_F64 || type == MVD_I64 ? 8 : 4;
}

// Returns visit(T()) for the C++ type of a valid `type`.
template <class Visit>
auto visit_type(mvd_type type, const Visit& visit) {
  if (type == MVD_F32) return visit(float{});
  if (type == MVD_F64) return visit(double{});
  if (type == MVD_I32) return visit(std::int32_t{});
  return visit(std::int64_t{});
}

}  // namespace mvd::core
