#include "matrix/sparse.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/limits.h"

namespace mvd::core {
namespace {

struct Bounds {
  std::uint64_t first;
  std::uint64_t count;
};

Bounds checked_bounds(const mvd_rows& given, std::uint64_t size, const char* what) {
  if (given.form == MVD_ROWS_ALL) return {0, size};
  if (given.form != MVD_ROWS_RANGE) fail(MVD_INVALID, "a slice takes a range of {}, or all", what);
  if (given.first > size || given.count > size - given.first) {
    fail(MVD_INVALID, "{} {} from {} on do not fit in the matrix's {}", given.count, what,
         given.first, size);
  }
  return {given.first, given.count};
}

// The part of rising indices that lies in the bounds.
std::span<const std::uint32_t> indices_within(const std::uint32_t* begin, const std::uint32_t* end,
                                              std::uint64_t base, Bounds bounds) {
  begin = std::lower_bound(begin, end, base + bounds.first);
  return {begin, std::lower_bound(begin, end, base + bounds.first + bounds.count)};
}

void slice_blocks(Sparse& view, Bounds outer, Bounds inner) {
  const auto ids = indices_within(view.indices, view.indices + view.lines, view.base, outer);
  if (!ids.empty() && inner.count > 0) {
    view.values +=
        ((ids.data() - view.indices) * view.stride + inner.first) * element_bytes(view.type);
  }
  view.indices = ids.data();
  view.base += static_cast<std::uint32_t>(outer.first);
  view.lines = ids.size();
  view.entries = view.lines * inner.count;
}

void cut_lines(Slice& part, Bounds inner) {
  Sparse& view = part.view;
  // One apart, so that a single line's end is not taken for the next line's start.
  part.bounds.resize(2 * view.lines + 2);
  std::uint64_t* const starts = part.bounds.data();
  std::uint64_t* const ends = starts + view.lines + 2;
  for (std::uint64_t k = 0; k < view.lines; ++k) {
    const auto kept = indices_within(view.indices + view.starts[k], view.indices + view.ends[k],
                                     view.base, inner);
    starts[k] = kept.data() - view.indices;
    ends[k] = starts[k] + kept.size();
  }
  view.starts = starts;
  view.ends = ends;
  view.base += static_cast<std::uint32_t>(inner.first);
}

}  // namespace

SparseShape SparseShape::checked(mvd_sparse_format format, mvd_type type, std::uint64_t rows,
                                 std::uint64_t cols) {
  if (format < 0 || format > MVD_BLOCK_COLUMNS)
    fail(MVD_INVALID, "sparse format {} is unknown", format);
  if (!is_floating(type))
    fail(MVD_INVALID, "a sparse matrix holds f32 or f64, not {}", type_name(type));
  if (std::max(rows, cols) > kMaxSparseSide) {
    fail(MVD_LIMIT, "{} x {} is past the limit of {} rows or columns in a sparse matrix", rows,
         cols, kMaxSparseSide);
  }
  return {format, type, rows, cols};
}

std::uint64_t SparseShape::bytes_with(std::uint64_t entries) const {
  if (entries > kMaxTableBytes) return UINT64_MAX;
  return (outer() + 1) * sizeof(std::uint64_t) +
         entries * (sizeof(std::uint32_t) + element_bytes(type));
}

std::string_view format_name(mvd_sparse_format format) {
  constexpr std::array kNames = {"csr", "csc", "block-rows", "block-columns"};
  return kNames.at(format);
}

Sparse packed_view(const SparseShape& shape, const std::uint64_t* offsets, std::uint64_t blocks,
                   const std::uint32_t* indices, std::byte* values, const Labels& labels) {
  if (shape.has_blocks()) {
    return {shape,   blocks, blocks * shape.inner(), nullptr, nullptr,
            indices, 0,      shape.inner(),          values,  labels};
  }
  return {shape,  shape.outer(), offsets[shape.outer()], offsets, offsets + 1, indices, 0, 0,
          values, labels};
}

SparseData SparseData::empty(const SparseShape& shape) {
  SparseData data{shape};
  if (!shape.has_blocks()) data.offsets.resize(shape.outer() + 1, 0);
  return data;
}

Slice slice(const Sparse& whole, const mvd_rows& rows, const mvd_rows& cols) {
  const Bounds down = checked_bounds(rows, whole.rows, "rows");
  const Bounds across = checked_bounds(cols, whole.cols, "columns");
  const Bounds outer = whole.by_rows() ? down : across;
  const Bounds inner = whole.by_rows() ? across : down;
  Slice part{whole};
  Sparse& view = part.view;
  view.rows = down.count;
  view.cols = across.count;
  view.labels = whole.labels.from(down.first);
  if (whole.has_blocks()) {
    slice_blocks(view, outer, inner);
    return part;
  }
  view.lines = outer.count;
  view.starts += outer.first;
  view.ends += outer.first;
  if (inner.count < whole.inner()) cut_lines(part, inner);
  if (view.is_packed()) {
    view.entries = view.starts[view.lines] - view.starts[0];
  } else {
    view.entries = 0;
    for (std::uint64_t k = 0; k < view.lines; ++k) view.entries += view.ends[k] - view.starts[k];
  }
  return part;
}

}  // namespace mvd::core
