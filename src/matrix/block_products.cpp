#include <algorithm>
#include <bit>
#include <numeric>

#include "matrix/blis.h"
#include "matrix/build.h"
#include "matrix/product.h"

namespace mvd::core {
namespace {

// Both store the distinct indices in rising order, and each index's place among them.
void rank_by_bitmap(std::span<const std::uint32_t> indices, std::uint64_t end,
                    Buffer<std::uint32_t>& distinct, std::uint32_t* ranks) {
  struct Word {
    std::uint32_t bits;
    std::uint32_t rank;  // of its first bit
  };
  Buffer<Word> words;
  words.resize(end / 32 + 1, {});
  for (const std::uint32_t index : indices) words[index / 32].bits |= 1U << index % 32;
  for (std::uint32_t at = 0; at < words.size(); ++at) {
    words[at].rank = static_cast<std::uint32_t>(distinct.size());
    for (std::uint32_t bits = words[at].bits; bits != 0; bits &= bits - 1)
      distinct.push_back(at * 32 + std::countr_zero(bits));
  }
  for (const std::uint32_t index : indices) {
    const Word word = words[index / 32];
    *ranks++ = word.rank + std::popcount(word.bits & ((1U << index % 32) - 1));
  }
}

void rank_by_sorting(std::span<const std::uint32_t> indices, Buffer<std::uint32_t>& distinct,
                     std::uint32_t* ranks) {
  Buffer<std::uint64_t> order(indices.size());
  for (std::uint64_t at = 0; at < indices.size(); ++at)
    order[at] = std::uint64_t{indices[at]} << 32 | at;
  std::ranges::sort(order);
  for (const std::uint64_t both : order) {
    const auto index = static_cast<std::uint32_t>(both >> 32);
    if (distinct.empty() || distinct.back() != index) distinct.push_back(index);
    ranks[static_cast<std::uint32_t>(both)] = static_cast<std::uint32_t>(distinct.size() - 1);
  }
}

// CSR or CSC without its empty rows. `ids` gets the numbers of the others.
class UsedRows {
 public:
  UsedRows(const Sparse& a, Buffer<std::uint32_t>& ids) : packed_(a, a.format), view_(*packed_) {
    a.by_rows() ? drop_lines(ids) : renumber(ids);
    view_.rows = ids.size();
    view_.starts = offsets_.data();
    view_.ends = offsets_.data() + 1;
  }
  const Sparse& operator*() const { return view_; }

 private:
  void drop_lines(Buffer<std::uint32_t>& ids) {
    offsets_.push_back(view_.starts[0]);
    for (std::uint32_t row = 0; row < view_.lines; ++row) {
      if (view_.starts[row] == view_.ends[row]) continue;
      ids.push_back(row);
      offsets_.push_back(view_.ends[row]);
    }
    view_.lines = ids.size();
  }

  void renumber(Buffer<std::uint32_t>& ids) {
    const std::uint64_t first = view_.starts[0];
    const std::span indices(view_.indices + first, view_.entries);
    ranks_.resize(view_.entries);
    // Sorting costs an entry what the bitmap costs a thousand rows.
    view_.entries >= view_.rows / 1024 ? rank_by_bitmap(indices, view_.rows, ids, ranks_.data())
                                       : rank_by_sorting(indices, ids, ranks_.data());
    offsets_.resize(view_.lines + 1);
    for (std::uint64_t k = 0; k <= view_.lines; ++k) offsets_[k] = view_.starts[k] - first;
    view_.indices = ranks_.data();
    view_.values += first * element_bytes(view_.type);
  }

  Compressed packed_;
  Sparse view_;
  Buffer<std::uint64_t> offsets_;
  Buffer<std::uint32_t> ranks_;
};

}  // namespace

void multiply_from_blocks(double alpha, const Sparse& a, const Dense& b, double beta,
                          const Dense& c, unsigned threads) {
  const OwnedDense rows(a.type, a.lines, b.cols);
  const auto row_of = [&](const Dense& matrix, std::uint64_t block) {
    return matrix.row_range(a.indices[block] - a.base, 1);
  };
  if (a.by_rows()) {
    multiply(alpha, a.blocks(), b, 0, *rows, threads);
    scale(beta, c);
    for (std::uint64_t k = 0; k < a.lines; ++k)
      scale_add(1, rows->row_range(k, 1), 1, row_of(c, k));
  } else {
    for (std::uint64_t k = 0; k < a.lines; ++k) copy(row_of(b, k), rows->row_range(k, 1));
    multiply(alpha, a.blocks().t(), *rows, beta, c, threads);
  }
}

SparseData multiply_into_blocks(double alpha, const Sparse& a, const Dense& b, unsigned threads) {
  SparseData result{SparseShape::checked(MVD_BLOCK_ROWS, a.type, a.rows, b.cols)};
  const auto fill = [&](const auto& used) {
    result.values.resize(checked_bytes(a.type, result.indices.size(), b.cols));
    multiply(alpha, used, b, 0, result.view().blocks(), threads);
  };
  if (a.entries == 0) return result;
  if (a.format == MVD_BLOCK_ROWS) {
    for (std::uint64_t k = 0; k < a.lines; ++k) result.indices.push_back(a.indices[k] - a.base);
    fill(a.blocks());
  } else if (a.format == MVD_BLOCK_COLUMNS) {
    result.indices.resize(a.rows);
    std::iota(result.indices.begin(), result.indices.end(), 0);
    fill(a);
  } else {
    fill(*UsedRows(a, result.indices));
  }
  return result;
}

}  // namespace mvd::core
