#include <algorithm>
#include <numeric>

#include "matrix/build.h"

namespace mvd::core {
namespace {

// `walk` calls its argument with (line, index, value) for each entry, and meets the entries of any
// one line in rising order.
template <class T, class Walk>
void fill_compressed(SparseData& data, const Walk& walk) {
  // Two places on, so that filling a line leaves its end where that belongs.
  data.offsets.resize(data.shape.outer() + 2, 0);
  walk([&](std::uint64_t line, std::uint64_t /*index*/, T /*value*/) { ++data.offsets[line + 2]; });
  std::partial_sum(data.offsets.begin(), data.offsets.end(), data.offsets.begin());
  data.resize_entries(data.offsets.back());
  walk([&](std::uint64_t line, std::uint64_t index, T value) {
    const std::uint64_t at = data.offsets[line + 1]++;
    data.indices[at] = static_cast<std::uint32_t>(index);
    data.values_as<T>()[at] = value;
  });
  data.offsets.resize(data.shape.outer() + 1);
}

template <class T, class Walk>
void fill_blocks(SparseData& data, const Walk& walk) {
  Buffer<std::uint32_t>& ids = data.indices;
  walk([&](std::uint64_t line, std::uint64_t /*index*/, T /*value*/) {
    if (ids.empty() || ids.back() != line) ids.push_back(static_cast<std::uint32_t>(line));
  });
  std::ranges::sort(ids);
  ids.resize(std::unique(ids.begin(), ids.end()) - ids.begin());
  data.values.resize(checked_bytes(data.shape.type, ids.size(), data.shape.inner()), std::byte{});
  std::uint64_t block = 0;
  walk([&](std::uint64_t line, std::uint64_t index, T value) {
    if (ids[block] != line) block = std::ranges::lower_bound(ids, line) - ids.begin();
    data.values_as<T>()[block * data.shape.inner() + index] = value;
  });
}

// `for_each` calls its argument with (row, column, value), line after line of either kind.
template <class ForEach>
SparseData gather_entries(const SparseShape& shape, const ForEach& for_each) {
  SparseData data{shape};
  visit_floating(shape.type, [&]<class T>(T) {
    const auto walk = [&, by_rows = shape.by_rows()](const auto& take) {
      for_each([&](std::uint64_t row, std::uint64_t col, auto value) {
        take(by_rows ? row : col, by_rows ? col : row, static_cast<T>(value));
      });
    };
    shape.has_blocks() ? fill_blocks<T>(data, walk) : fill_compressed<T>(data, walk);
  });
  return data;
}

}  // namespace

SparseData convert(const Sparse& source, const SparseShape& shape) {
  SparseData data = visit_floating(source.type, [&]<class T>(T) {
    return gather_entries(shape, [&](const auto& take) { source.for_each<T>(take); });
  });
  data.labels = LabelData::copy_of(source.labels, source.rows);
  data.labels.grow(shape.rows);
  return data;
}

SparseData convert(const Dense& source, const SparseShape& shape) {
  const bool by_rows = source.has_whole_rows();
  const Dense lines = by_rows ? source : source.t();
  return visit_floating(source.type, [&]<class T>(T) {
    return gather_entries(shape, [&](const auto& take) {
      for (std::uint64_t k = 0; k < lines.rows; ++k) {
        for (std::uint64_t i = 0; i < lines.cols; ++i) {
          if (const T value = lines.at<T>(k, i); value != 0)
            take(by_rows ? k : i, by_rows ? i : k, value);
        }
      }
    });
  });
}

Compressed::Compressed(const Sparse& source, mvd_sparse_format format) : view_(source) {
  if (source.format == format && source.is_packed()) return;
  copy_ = convert(source, {format, source.type, source.rows, source.cols});
  view_ = copy_.view();
}

}  // namespace mvd::core
