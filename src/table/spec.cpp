#include "table/spec.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mvd::core {
namespace {

void check_choice(std::string_view table, std::string_view field, int value, int last) {
  if (value < 0 || value > last) {
    fail(MVD_INVALID, "table '{}': {} {} is unknown; it goes from 0 to {}", table, field, value,
         last);
  }
}

void check_shape(std::string_view table, const Spec& spec) {
  if (spec.kind == MVD_ARRAY && spec.cols != 1) {
    fail(MVD_INVALID, "table '{}': an array has its length in rows and 1 column, not {}", table,
         spec.cols);
  }
  if (spec.rows == 0 || spec.cols == 0) {
    fail(MVD_INVALID, "table '{}': it needs at least one row and one column, not {} x {}", table,
         spec.rows, spec.cols);
  }
  if (spec.rows > kMaxTableBytes / element_bytes(spec.type) / spec.cols) {
    fail(MVD_LIMIT, "table '{}': {} x {} elements of {} bytes overflow the limit of {} per table",
         table, spec.rows, spec.cols, element_bytes(spec.type), rounded_size(kMaxTableBytes));
  }
}

// An exclusive upper bound may be one past the largest integer.
template <class T>
void check_value(std::string_view table, const Spec& spec, double value, bool exclusive = false) {
  bool fits = std::abs(value) <= static_cast<double>(std::numeric_limits<T>::max());
  if constexpr (std::is_integral_v<T>) {
    const double end = -static_cast<double>(std::numeric_limits<T>::min());
    fits = value == std::trunc(value) && value >= -end && (exclusive ? value <= end : value < end);
  }
  if (!fits) {
    fail(MVD_INVALID, "table '{}': the initial value {} is not a finite {}", table, value,
         type_name(spec.type));
  }
}

template <class T>
void check_init(std::string_view table, const Spec& spec) {
  if (spec.init == MVD_INIT_NORMAL && std::is_integral_v<T>) {
    fail(MVD_INVALID, "table '{}': normal initial values need f32 or f64, not {}", table,
         type_name(spec.type));
  }
  check_value<T>(table, spec, spec.init_a);
  check_value<T>(table, spec, spec.init_b, true);
  if (spec.init == MVD_INIT_NORMAL && spec.init_b < 0) {
    fail(MVD_INVALID, "table '{}': the standard deviation {} is negative", table, spec.init_b);
  }
  using Bound = std::conditional_t<std::is_integral_v<T>, double, T>;
  if (spec.init == MVD_INIT_UNIFORM &&
      static_cast<Bound>(spec.init_a) >= static_cast<Bound>(spec.init_b)) {
    fail(MVD_INVALID, "table '{}': the uniform range [{}, {}) is empty", table, spec.init_a,
         spec.init_b);
  }
}

}  // namespace

Spec checked_spec(std::string_view table, Spec spec) {
  check_choice(table, "kind", spec.kind, MVD_ARRAY);
  check_choice(table, "type", spec.type, MVD_I64);
  check_choice(table, "locking", spec.locking, MVD_HOGWILD);
  check_choice(table, "lifetime", spec.lifetime, MVD_LIFETIME_JOB);
  check_choice(table, "init", spec.init, MVD_INIT_NORMAL);
  spec.size = sizeof spec;
  if (spec.kind == MVD_ARRAY && spec.cols == 0) spec.cols = 1;
  check_shape(table, spec);
  visit_type(spec.type, [&]<class T>(T) { check_init<T>(table, spec); });
  return spec;
}

bool same_table(const Spec& a, const Spec& b) {
  return a.kind == b.kind && a.rows == b.rows && a.cols == b.cols && a.type == b.type &&
         a.locking == b.locking && a.lifetime == b.lifetime;
}

std::string describe(const Spec& spec) {
  const std::string shape =
      spec.kind == MVD_ARRAY
          ? fmt::format("{} array of {}", type_name(spec.type), spec.rows)
          : fmt::format("{} x {} {} matrix", spec.rows, spec.cols, type_name(spec.type));
  return (spec.locking == MVD_HOGWILD ? "hogwild " : "") + shape +
         (spec.lifetime == MVD_LIFETIME_JOB ? ", owned by its job" : "");
}

std::string_view type_name(mvd_type type) {
  switch (type) {
    case MVD_F32: return "f32";
    case MVD_F64: return "f64";
    case MVD_I32: return "i32";
    case MVD_I64: return "i64";
    default: return "an unknown type";
  }
}

}  // namespace mvd::core
