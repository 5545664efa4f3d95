// The rows that are most like a query.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/matrix.hpp>
#include <mvd/rows.hpp>
#include <mvd/table.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace mvd {

enum class Metric : mvd_metric {
  dot = MVD_METRIC_DOT,
  cosine = MVD_METRIC_COSINE,
  distance = MVD_METRIC_DISTANCE
};

/// A row for each query; or ids or keys, whose rows are the queries and are left out of the
/// results.
class Queries {
 public:
  Queries(const Matrix& vectors) : vectors_(vectors) {}
  static Queries of(Rows keys) { return Queries(std::move(keys), {}); }

  /// It points into this.
  [[nodiscard]] mvd_query handle() const {
    mvd_query c = {};
    c.size = sizeof c;
    if (vectors_) c.vectors = vectors_->handle();
    if (keys_) c.keys = keys_->handle();
    return c;
  }

 private:
  struct OfKeys {};
  Queries(Rows keys, OfKeys /*tag*/) : keys_(std::move(keys)) {}

  std::optional<Matrix> vectors_;
  std::optional<Rows> keys_;
};

struct SearchOptions {
  Metric metric = Metric::dot;
  /// Query q leaves out those from position offsets[q] up to offsets[q + 1].
  std::optional<Rows> excluded = {};
  std::optional<Rows> excluded_offsets = {};
};

namespace detail {

inline mvd_query to_c(const Queries& queries, const SearchOptions& options) {
  mvd_query c = queries.handle();
  c.metric = static_cast<mvd_metric>(options.metric);
  if (options.excluded) c.excluded = options.excluded->handle();
  if (options.excluded_offsets) c.excluded_offsets = options.excluded_offsets->handle();
  return c;
}

}  // namespace detail

/// For each query, the best rows, best first. `scores` has k columns.
inline void top_k(const Table& table, const Queries& queries, const MutableMatrix& scores,
                  std::span<std::uint64_t> ids, const SearchOptions& options = {}) {
  const mvd_query c = detail::to_c(queries, options);
  detail::check(mvd_search(table.handle(), &c, scores.handle(), ids.data(), ids.size()));
}

/// The same for a table of strings. It returns k for each query.
inline std::vector<std::string> top_k_strings(const Table& table, const Queries& queries,
                                              const MutableMatrix& scores,
                                              const SearchOptions& options = {}) {
  const mvd_query c = detail::to_c(queries, options);
  mvd_string_list* keys = nullptr;
  detail::check(mvd_search_strings(table.handle(), &c, scores.handle(), &keys));
  return detail::strings_in(keys);
}

}  // namespace mvd
