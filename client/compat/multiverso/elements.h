#pragma once

#include <multiverso/detail.h>
#include <mvd/rows.hpp>

#include <span>

#include "errors.h"

namespace multiverso::detail {

// Returns visit(T()). Integers are unsigned, so that sums wrap.
template <class Visit>
auto visit_type(Type type, const Visit& visit) {
  if (type == Type::kInt8) return visit(std::uint8_t{});
  if (type == Type::kInt32) return visit(std::uint32_t{});
  if (type == Type::kInt64) return visit(std::uint64_t{});
  if (type == Type::kFloat) return visit(float{});
  return visit(double{});
}

inline std::size_t bytes_of(Type type) {
  return visit_type(type, [](auto element) { return sizeof element; });
}

inline mvd::Type table_type(Type type) {
  if (type == Type::kInt8) refuse("a table cannot hold elements of one byte");
  if (type == Type::kInt32) return mvd::Type::i32;
  if (type == Type::kInt64) return mvd::Type::i64;
  return type == Type::kFloat ? mvd::Type::f32 : mvd::Type::f64;
}

// Calls visit(span), for `count` elements of a table's type.
template <class Visit>
void visit_buffer(Type type, void* data, std::size_t count, const Visit& visit) {
  if (type == Type::kInt32) return visit(std::span(static_cast<std::int32_t*>(data), count));
  if (type == Type::kInt64) return visit(std::span(static_cast<std::int64_t*>(data), count));
  if (type == Type::kFloat) return visit(std::span(static_cast<float*>(data), count));
  visit(std::span(static_cast<double*>(data), count));
}

}  // namespace multiverso::detail
