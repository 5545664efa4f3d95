// Pooled lookup, which PyTorch calls EmbeddingBag.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/optimizer.hpp>
#include <mvd/rows.hpp>
#include <mvd/table.hpp>

#include <cstdint>
#include <optional>
#include <ranges>
#include <span>

namespace mvd {

enum class Pooling : mvd_pooling { sum = MVD_POOL_SUM, mean = MVD_POOL_MEAN, max = MVD_POOL_MAX };

/// A factor for each id, or none. Like a span, it does not own them.
struct Weights {
  Weights() = default;
  /// An empty buffer is too few weights, and does not mean none.
  template <Buffer R>
  Weights(const R& factors)
      : type(kTypeOf<std::ranges::range_value_t<R>>),
        data(std::ranges::empty(factors) ? static_cast<const void*>("")
                                         : std::ranges::data(factors)),
        size(std::ranges::size(factors)) {}

  Type type = Type::f32;
  const void* data = nullptr;
  std::size_t size = 0;
};

/// Bag b holds the ids from position offsets[b] up to offsets[b + 1]. It owns none of its ranges.
struct Bags {
  Rows ids;
  Rows offsets;
  Pooling pooling = Pooling::sum;
  Weights weights = {};
  std::optional<std::int64_t> padding = {};
  /// For Pooling::max, as long as the result: pool() fills it, and pool_step() needs it.
  std::span<std::int64_t> winners = {};
  /// `padding`, for a table of strings: a list of one.
  std::optional<Rows> padding_string = {};
};

namespace detail {

inline mvd_bags to_c(const Bags& bags) {
  mvd_bags c = {};
  c.size = sizeof c;
  c.pooling = static_cast<mvd_pooling>(bags.pooling);
  c.ids = bags.ids.handle();
  c.offsets = bags.offsets.handle();
  c.weights = bags.weights.data;
  c.weight_count = bags.weights.size;
  c.weight_type = static_cast<mvd_type>(bags.weights.type);
  c.padding = bags.padding ? &*bags.padding : nullptr;
  c.winners = bags.winners.data();
  c.winner_count = bags.winners.size();
  if (bags.padding_string) {
    const mvd_rows listed = bags.padding_string->handle();
    if (listed.form != MVD_ROWS_STRINGS || listed.count != 1)
      throw Error(MVD_INVALID, "padding_string must be a list of one string");
    c.padding_string = static_cast<const mvd_string*>(listed.ids);
  }
  return c;
}

}  // namespace detail

/// Stores one row for each bag.
void pool(const Table& table, const Bags& bags, BorrowedBuffer auto&& out) {
  const mvd_bags c = detail::to_c(bags);
  detail::check(mvd_pool(table.handle(), &c, detail::type_of(out), std::ranges::data(out),
                         std::ranges::size(out)));
}

/// Steps the rows of the bags, given the gradient of what pool() stored.
void pool_step(const Table& table, const Bags& bags, const Buffer auto& gradients,
               const StepOptions& options = {}) {
  const mvd_bags c = detail::to_c(bags);
  detail::check(mvd_pool_step(table.handle(), &c, detail::type_of(gradients),
                              std::ranges::data(gradients), std::ranges::size(gradients),
                              detail::CStepOptions(options).get()));
}

}  // namespace mvd
