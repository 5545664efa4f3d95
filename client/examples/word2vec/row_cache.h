#pragma once

#include <mvd/mvd.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace word2vec {

// A worker's copies of some rows of a table that is on other machines. Many steps on them then
// share two round trips.
class RowCache {
 public:
  explicit RowCache(mvd::Table table);

  void want(std::span<const std::int32_t> ids);
  [[nodiscard]] mvd::Request fetch();

  // As a table's, for rows that have been fetched.
  void get(std::span<const std::int32_t> ids, std::span<float> rows) const;
  void add(std::span<const std::int32_t> ids, std::span<const float> changes);

  // Adds to the table what has been added here. Once that has ended, other rows may be wanted.
  [[nodiscard]] mvd::Request flush();

 private:
  static constexpr std::size_t kAbsent = SIZE_MAX;

  const mvd::Table table_;
  const std::size_t width_;
  std::vector<std::size_t> places_;  // of each of the table's rows in the two below
  std::vector<float> rows_;
  std::vector<float> changes_;
  std::vector<std::int32_t> ids_;
};

}  // namespace word2vec
