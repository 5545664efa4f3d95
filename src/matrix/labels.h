// What the rows of a sparse matrix may have beside their entries: labels, and query ids.
#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"

namespace mvd::core {

// It owns nothing.
struct Labels {
  [[nodiscard]] bool exist() const { return values != nullptr || offsets != nullptr; }

  // Of so many rows from one on.
  [[nodiscard]] std::span<const double> of(std::uint64_t row, std::uint64_t rows = 1) const {
    if (offsets != nullptr) return {values + offsets[row], values + offsets[row + rows]};
    return values != nullptr ? std::span(values + row, rows) : std::span<const double>();
  }

  [[nodiscard]] Labels from(std::uint64_t row) const {
    return {values != nullptr && offsets == nullptr ? values + row : values,
            offsets != nullptr ? offsets + row : nullptr,
            query_ids != nullptr ? query_ids + row : nullptr};
  }

  const double* values = nullptr;
  const std::uint64_t* offsets = nullptr;  // null unless a row has any number of them
  const std::int64_t* query_ids = nullptr;
};

struct LabelData {
  static LabelData copy_of(const Labels& labels, std::uint64_t rows) {
    LabelData copy;
    copy.values.append(labels.of(0, rows));
    for (std::uint64_t row = 0; labels.offsets != nullptr && row <= rows; ++row)
      copy.offsets.push_back(labels.offsets[row] - labels.offsets[0]);
    if (labels.query_ids != nullptr) copy.query_ids.append({labels.query_ids, rows});
    return copy;
  }

  [[nodiscard]] Labels view() const {
    return {values.empty() ? nullptr : values.data(), offsets.empty() ? nullptr : offsets.data(),
            query_ids.empty() ? nullptr : query_ids.data()};
  }

  // New rows get zeros, or where rows have any number of labels, none.
  void grow(std::uint64_t rows) {
    if (!offsets.empty()) offsets.resize(rows + 1, values.size());
    if (offsets.empty() && !values.empty()) values.resize(rows, 0);
    if (!query_ids.empty()) query_ids.resize(rows, 0);
  }

  Buffer<double> values;
  Buffer<std::uint64_t> offsets;
  Buffer<std::int64_t> query_ids;
};

}  // namespace mvd::core
