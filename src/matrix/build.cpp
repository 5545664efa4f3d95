#include "matrix/build.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/threads.h"
#include "store/ids.h"
#include "store/lists.h"

namespace mvd::core {
namespace {

// Both sorts keep equal indices in their order. This one counts, with no branch to mispredict.
constexpr std::uint32_t kShortLine = 64;
template <class T>
void sort_short_line(std::uint32_t* indices, T* values, std::uint32_t count) {
  // Signed, and in whole groups, which is what plain x86-64 compares as vectors.
  constexpr std::uint32_t kGroup = 8;
  std::array<std::int32_t, kShortLine + kGroup> keys;
  std::array<T, kShortLine> old_values;
  std::array<std::uint8_t, kShortLine> taken{};
  for (std::uint32_t at = 0; at < count; ++at) {
    keys[at] = static_cast<std::int32_t>(indices[at] ^ 1U << 31);
    old_values[at] = values[at];
  }
  std::fill_n(&keys[count], kGroup, INT32_MAX);
  for (std::uint32_t first = 0; first < count; first += kGroup) {
    std::array<std::uint32_t, kGroup> ranks{};
    for (std::uint32_t other = 0; other < count; ++other) {
#pragma omp simd
      for (std::uint32_t i = 0; i < kGroup; ++i) ranks[i] += keys[other] < keys[first + i] ? 1 : 0;
    }
    for (std::uint32_t at = first; at < std::min(count, first + kGroup); ++at) {
      const std::uint32_t place = ranks[at - first] + taken[ranks[at - first]]++;
      indices[place] = static_cast<std::uint32_t>(keys[at]) ^ 1U << 31;
      values[place] = old_values[at];
    }
  }
}

template <class T>
void sort_line(std::uint32_t* indices, T* values, std::uint64_t count) {
  if (count <= kShortLine)
    return sort_short_line(indices, values, static_cast<std::uint32_t>(count));
  std::vector<std::pair<std::uint32_t, T>> entries(count);
  for (std::uint64_t i = 0; i < count; ++i) entries[i] = {indices[i], values[i]};
  std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.first; });
  for (std::uint64_t i = 0; i < count; ++i) std::tie(indices[i], values[i]) = entries[i];
}

template <class T>
void sum_repeats(SparseData& data) {
  T* const values = data.values_as<T>();
  std::uint64_t kept = 0;
  std::uint64_t next = 0;
  for (std::uint64_t& end : data.offsets) {
    for (const std::uint64_t start = kept; next < end; ++next) {
      if (kept > start && data.indices[kept - 1] == data.indices[next]) {
        values[kept - 1] += values[next];
      } else {
        data.indices[kept] = data.indices[next];
        values[kept++] = values[next];
      }
    }
    end = kept;
  }
  data.resize_entries(kept);
}

void copy_indices(const mvd_rows& given, std::uint64_t end, const char* what, const char* side,
                  Buffer<std::uint32_t>& indices) {
  const Ids ids = ids_of(given);
  indices.resize(ids.count);
  for (std::size_t at = 0; at < ids.count; ++at) {
    if (ids[at] >= end) {
      fail(MVD_INVALID, "{} {} at position {} is outside the matrix's {} {}", what,
           shown_id(given, ids[at]), at, end, side);
    }
    indices[at] = static_cast<std::uint32_t>(ids[at]);
  }
}

void check_values(const mvd_sparse_spec& spec, std::uint64_t needed) {
  if (spec.value_count != needed)
    fail(MVD_INVALID, "the indices need {} values, but there are {}", needed, spec.value_count);
  if (needed > 0 && is_null_or_misaligned(spec.values, element_bytes(spec.type)))
    fail(MVD_INVALID, "the pointer to {} values is null or misaligned", needed);
}

SparseData build_compressed(const mvd_sparse_spec& spec, const SparseShape& shape,
                            unsigned threads) {
  const std::uint64_t count = spec.indices.count;
  const char* const lines = shape.by_rows() ? "rows" : "columns";
  if (spec.offsets.count != shape.outer() + 1) {
    fail(MVD_INVALID, "{} {} need {} offsets, but there are {}", shape.outer(), lines,
         shape.outer() + 1, spec.offsets.count);
  }
  check_offsets(spec.offsets, count, "the offsets", "indices");
  const bool all_ones = spec.values == nullptr && spec.value_count == 0;
  if (!all_ones) check_values(spec, count);
  SparseData data{shape};
  const Ids offsets = ids_of(spec.offsets);
  data.offsets.resize(offsets.count);
  for (std::size_t at = 0; at < offsets.count; ++at) data.offsets[at] = offsets[at];
  copy_indices(spec.indices, shape.inner(), "index", shape.by_rows() ? "columns" : "rows",
               data.indices);
  data.resize_entries(count);
  visit_floating(shape.type, [&]<class T>(T) {
    all_ones ? std::fill_n(data.values_as<T>(), count, T{1})
             : std::copy_n(static_cast<const T*>(spec.values), count, data.values_as<T>());
  });
  normalise(data, threads);
  return data;
}

SparseData build_blocks(const mvd_sparse_spec& spec, const SparseShape& shape) {
  if (spec.offsets.count > 0) fail(MVD_INVALID, "a block format takes ids, and no offsets");
  Buffer<std::uint32_t> ids;
  copy_indices(spec.indices, shape.outer(), "id", shape.by_rows() ? "rows" : "columns", ids);
  const std::uint64_t bytes = checked_bytes(shape.type, ids.size(), shape.inner());
  check_values(spec, ids.size() * shape.inner());
  std::vector<std::size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t at) { return ids[at]; });

  SparseData data{shape};
  data.values.resize(bytes);
  const Dense from = Dense::row_major(shape.type, spec.values, ids.size(), shape.inner());
  const Dense to = Dense::row_major(shape.type, data.values.data(), ids.size(), shape.inner());
  for (const std::size_t at : order) {
    const bool repeats = !data.indices.empty() && data.indices.back() == ids[at];
    if (!repeats) data.indices.push_back(ids[at]);
    scale_add(1, from.row_range(at, 1), repeats ? 1 : 0, to.row_range(data.indices.size() - 1, 1));
  }
  data.values.resize(checked_bytes(shape.type, data.indices.size(), shape.inner()));
  return data;
}

template <class T>
void copy_checked(const T* given, std::size_t count, std::uint64_t needed, const char* what,
                  Buffer<T>& copy) {
  if (count == 0) return;
  if (count != needed)
    fail(MVD_INVALID, "{} rows need as many {}, but there are {}", needed, what, count);
  if (is_null_or_misaligned(given, sizeof(T)))
    fail(MVD_INVALID, "the pointer to {} {} is null or misaligned", count, what);
  copy.append({given, count});
}

LabelData checked_labels(const mvd_sparse_spec& spec) {
  LabelData labels;
  check_optional_list(spec.label_offsets, "the labels' offsets");
  const Ids offsets = ids_of(spec.label_offsets);
  if (has_ids(spec.label_offsets)) {
    if (offsets.count != spec.rows + 1) {
      fail(MVD_INVALID, "{} rows need {} offsets of labels, but there are {}", spec.rows,
           spec.rows + 1, offsets.count);
    }
    check_offsets(spec.label_offsets, spec.label_count, "the labels' offsets", "labels");
  }
  for (std::size_t at = 0; at < offsets.count; ++at) labels.offsets.push_back(offsets[at]);
  copy_checked(spec.labels, spec.label_count, offsets.count > 0 ? spec.label_count : spec.rows,
               "labels", labels.values);
  copy_checked(spec.query_ids, spec.query_id_count, spec.rows, "query ids", labels.query_ids);
  return labels;
}

}  // namespace

SparseData build_sparse(const mvd_sparse_spec& spec, unsigned threads) {
  const SparseShape shape = SparseShape::checked(spec.format, spec.type, spec.rows, spec.cols);
  check_optional_list(spec.offsets, "the offsets");
  check_optional_list(spec.indices, "the indices");
  LabelData labels = checked_labels(spec);
  const bool is_empty = spec.offsets.count == 0 && spec.indices.count == 0 && spec.value_count == 0;
  SparseData data = is_empty             ? SparseData::empty(shape)
                    : shape.has_blocks() ? build_blocks(spec, shape)
                                         : build_compressed(spec, shape, threads);
  data.labels = std::move(labels);
  return data;
}

void normalise(SparseData& data, unsigned threads) {
  constexpr std::uint64_t kPartEntries = 64 << 10;
  const std::uint64_t* const offsets = data.offsets.data();
  const auto edge = [&](std::size_t part) {
    return std::lower_bound(offsets, offsets + data.shape.outer(), part * kPartEntries);
  };
  visit_floating(data.shape.type, [&]<class T>(T) {
    std::atomic<bool> has_repeats = false;
    const auto sort_part = [&](std::size_t part) {
      for (const std::uint64_t *line = edge(part), *last = edge(part + 1); line < last; ++line) {
        std::uint32_t* const begin = data.indices.data() + line[0];
        std::uint32_t* const end = data.indices.data() + line[1];
        if (std::adjacent_find(begin, end, std::greater_equal()) == end) continue;
        sort_line(begin, data.values_as<T>() + line[0], line[1] - line[0]);
        if (!has_repeats && std::adjacent_find(begin, end) != end) has_repeats = true;
      }
    };
    run_parts(data.indices.size() / kPartEntries + 1, threads, std::cref(sort_part));
    if (has_repeats) sum_repeats<T>(data);
  });
}

}  // namespace mvd::core
