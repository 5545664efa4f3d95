// A sparse matrix as every operation sees it, wherever its arrays are.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/buffer.h"
#include "matrix/dense.h"
#include "matrix/labels.h"

namespace mvd::core {

// A line is a row or a column, whichever the format stores together.
struct SparseShape {
  // Throws what is wrong with them.
  static SparseShape checked(mvd_sparse_format format, mvd_type type, std::uint64_t rows,
                             std::uint64_t cols);

  [[nodiscard]] bool by_rows() const { return (format & 1) == 0; }
  [[nodiscard]] bool has_blocks() const { return format >= MVD_BLOCK_ROWS; }
  [[nodiscard]] std::uint64_t outer() const { return by_rows() ? rows : cols; }
  [[nodiscard]] std::uint64_t inner() const { return by_rows() ? cols : rows; }
  // What CSR or CSC takes, or the largest number if that overflows.
  [[nodiscard]] std::uint64_t bytes_with(std::uint64_t entries) const;

  mvd_sparse_format format;
  mvd_type type;
  std::uint64_t rows;
  std::uint64_t cols;
};

std::string_view format_name(mvd_sparse_format format);

template <class T>
struct Line {
  // In rising order.
  [[nodiscard]] std::uint64_t index(std::uint64_t i) const {
    return indices != nullptr ? indices[i] - base : i;
  }

  std::uint64_t id;
  std::uint64_t count;
  const std::uint32_t* indices;  // null for a block
  std::uint32_t base;
  T* values;
};

// It owns nothing. The fields are those of mvd_sparse_arrays.
struct Sparse : SparseShape {
  [[nodiscard]] Sparse t() const {
    Sparse turned = *this;
    static_cast<SparseShape&>(turned) = {format ^ 1, type, cols, rows};
    turned.labels = {};
    return turned;
  }

  // Whether the entries follow each other with no gap, and their indices count from 0.
  [[nodiscard]] bool is_packed() const {
    return base == 0 && (has_blocks() ? stride == inner() : ends == starts + 1);
  }
  // The blocks, as rows.
  [[nodiscard]] Dense blocks() const { return {type, lines, inner(), stride, 1, values}; }

  template <class T>
  [[nodiscard]] Line<T> line(std::uint64_t k) const {
    T* const all = reinterpret_cast<T*>(values);
    if (has_blocks()) return {indices[k] - base, inner(), nullptr, 0, all + k * stride};
    return {k, ends[k] - starts[k], indices + starts[k], base, all + starts[k]};
  }

  // Calls visit(row, column, value&) in storage order.
  template <class T, class Visit>
  void for_each(const Visit& visit) const {
    for (std::uint64_t k = 0; k < lines; ++k) {
      const Line<T> entries_of = line<T>(k);
      for (std::uint64_t i = 0; i < entries_of.count; ++i) {
        const std::uint64_t index = entries_of.index(i);
        visit(by_rows() ? entries_of.id : index, by_rows() ? index : entries_of.id,
              entries_of.values[i]);
      }
    }
  }

  std::uint64_t lines;
  std::uint64_t entries;
  const std::uint64_t* starts;
  const std::uint64_t* ends;
  const std::uint32_t* indices;
  std::uint32_t base;
  std::uint64_t stride;
  std::byte* values;
  Labels labels;
};

// The view of packed arrays. CSR and CSC have `offsets`; the others have `blocks` of them.
Sparse packed_view(const SparseShape& shape, const std::uint64_t* offsets, std::uint64_t blocks,
                   const std::uint32_t* indices, std::byte* values, const Labels& labels);

// Arrays of a matrix's own.
struct SparseData {
  // With no entries.
  static SparseData empty(const SparseShape& shape);

  [[nodiscard]] Sparse view() const {
    return packed_view(shape, offsets.data(), indices.size(), indices.data(), values.data(),
                       labels.view());
  }
  template <class T>
  [[nodiscard]] T* values_as() const {
    return reinterpret_cast<T*>(values.data());
  }
  // Of CSR or CSC.
  void resize_entries(std::uint64_t count) {
    values.resize(checked_bytes(shape.type, count, 1));
    indices.resize(count);
  }

  SparseShape shape;
  Buffer<std::uint64_t> offsets = {};
  Buffer<std::uint32_t> indices = {};
  Buffer<std::byte> values = {};
  LabelData labels = {};
};

struct Slice {
  Sparse view;
  // Where the lines start and end, if they were cut short. No entry is copied.
  Buffer<std::uint64_t> bounds = {};
};

// Each selection is a range, or all.
Slice slice(const Sparse& whole, const mvd_rows& rows, const mvd_rows& cols);

}  // namespace mvd::core
