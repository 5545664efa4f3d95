// Pooled lookups and steps on many tables in one call.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/group.hpp>
#include <mvd/pool.hpp>

#include <cstddef>
#include <deque>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

namespace mvd {

/// Bags of a table. Their offsets may pick any stretch of the ids, so features can share a list.
struct Feature {
  Table table;
  Bags bags;
  /// For a step; the same for all features of a table.
  StepOptions options = {};
};

namespace detail {

// The features side by side, in a matrix with a row for each bag.
class CFeatures {
 public:
  template <Buffer R>
  CFeatures(std::span<const Feature> features, R&& matrix) : bags_(features.size()) {
    auto* const data = const_cast<std::ranges::range_value_t<R>*>(std::ranges::data(matrix));
    const std::size_t size = std::ranges::size(matrix);
    std::size_t width = 0;
    for (const Feature& feature : features) width += feature.table.cols();
    std::size_t column = 0;
    for (const Feature& feature : features) {
      const mvd_bags& bags = bags_[c_.size()] = to_c(feature.bags);
      if (bags.offsets.count > 0 && (bags.offsets.count - 1) * width != size) {
        const std::string message = "feature " + std::to_string(c_.size()) + " has " +
                                    std::to_string(bags.offsets.count - 1) + " bags, but " +
                                    std::to_string(size) + " elements are not as many rows of " +
                                    std::to_string(width);
        throw Error(MVD_INVALID, message.c_str());
      }
      c_.push_back({sizeof(mvd_feature), type_of(matrix), feature.table.handle(), &bags,
                    data + column, size - column, width,
                    options_.emplace_back(feature.options).get()});
      if (size > 0) column += feature.table.cols();
    }
  }

  [[nodiscard]] const mvd_feature* get() const { return c_.data(); }

 private:
  std::vector<mvd_bags> bags_;
  std::deque<CStepOptions> options_;
  std::vector<mvd_feature> c_;
};

}  // namespace detail

/// Stores a row for each bag, in which the features lie side by side.
void pool(std::span<const Feature> features, BorrowedBuffer auto&& out) {
  detail::check(mvd_pool_features(detail::CFeatures(features, out).get(), features.size()));
}

/// Steps all the tables or none, given the gradient of what pool() stored.
void pool_step(std::span<const Feature> features, const Buffer auto& gradients) {
  detail::check(mvd_step_features(detail::CFeatures(features, gradients).get(), features.size()));
}

/// A collective: one step for the mean of the ranks' gradients, with the same bits in every run.
void pool_step(const Group& group, std::span<const Feature> features, const Buffer auto& gradients,
               Timeout timeout = kForever) {
  std::optional<detail::CFeatures> c;
  try {
    c.emplace(features, gradients);
  } catch (const Error&) {
    mvd_group_step(group.handle(), nullptr, 1, 0, timeout.count());  // so that the others fail too
    throw;
  }
  detail::check(mvd_group_step(group.handle(), c->get(), features.size(), 0, timeout.count()));
}

}  // namespace mvd
