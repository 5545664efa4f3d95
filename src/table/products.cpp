#include "table/products.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "matrix/blis.h"

namespace mvd::core {
namespace {

std::size_t scan_parts(const Scan& table, std::uint64_t queries, unsigned threads) {
  const std::uint64_t bytes = table.rows() * table.spec().cols * element_bytes(table.spec().type);
  return bytes >= kParallelBytes / (queries / 8 + 1) ? threads : 1;
}

// The best k of the scores that it is shown, for one query.
template <class T>
class TopK {
 public:
  struct Candidate {
    T score;
    std::uint64_t row;
  };

  explicit TopK(std::size_t k) : k_(k) {}

  // Rows come in rising order, so a later one must beat the worst, and not only equal it.
  void offer(const T* scores, std::uint64_t first_row, std::size_t count) {
    constexpr std::size_t kAtOnce = 32;  // a loop with no exit can be vectorised
    for (std::size_t first = 0; first < count; first += kAtOnce) {
      const std::size_t end = std::min(count, first + kAtOnce);
      int beating = full_ ? 0 : 1;
      for (std::size_t i = first; i < end; ++i) beating |= scores[i] > worst_ ? 1 : 0;
      for (std::size_t i = first; beating != 0 && i < end; ++i) {
        if (!full_ || scores[i] > worst_) admit({scores[i], first_row + i});
      }
    }
  }

  void merge(const TopK& other) {
    held_.insert(held_.end(), other.held_.begin(), other.held_.end());
  }

  std::span<const Candidate> best() {
    std::ranges::partial_sort(held_, held_.begin() + k_, is_better);
    return {held_.data(), k_};
  }

 private:
  static bool is_better(const Candidate& a, const Candidate& b) {
    return a.score != b.score ? a.score > b.score : a.row < b.row;
  }

  // Trimming only at 2k costs a constant for each candidate, whatever k is.
  void admit(Candidate candidate) {
    if (std::isnan(candidate.score)) candidate.score = -std::numeric_limits<T>::infinity();
    held_.push_back(candidate);
    if (held_.size() < 2 * k_) return;
    std::ranges::nth_element(held_, held_.begin() + k_ - 1, is_better);
    held_.resize(k_);
    worst_ = held_.back().score;
    full_ = true;
  }

  std::size_t k_;
  std::vector<Candidate> held_;
  bool full_ = false;
  T worst_ = 0;
};

template <class T>
void top_k_as(const Scan& table, const Dense& queries, const Dense& scores, std::uint64_t* ids,
              unsigned threads) {
  const std::size_t parts = scan_parts(table, queries.rows, threads);
  std::vector tops(parts, std::vector(queries.rows, TopK<T>(scores.cols)));
  const auto search_part = [&](std::size_t part) {
    Buffer<T> products;
    const auto search = [&](std::uint64_t first_row, const Dense& rows) {
      constexpr std::uint64_t kProducts = 256 << 10;  // held at once
      const std::uint64_t step = std::max<std::uint64_t>(1, kProducts / rows.rows);
      for (std::uint64_t first = 0; first < queries.rows; first += step) {
        const std::uint64_t count = std::min(step, queries.rows - first);
        products.resize(count * rows.rows);
        const Dense block = Dense::row_major(rows.type, products.data(), count, rows.rows);
        multiply(1, queries.row_range(first, count), rows.t(), 0, block, 1);
        for (std::uint64_t i = 0; i < count; ++i)
          tops[part][first + i].offer(&block.at<T>(i, 0), first_row, rows.rows);
      }
    };
    table.for_each_block(std::cref(search), part, parts);
  };
  run_parts(parts, threads, std::cref(search_part));
  for (std::uint64_t query = 0; query < queries.rows; ++query) {
    for (std::size_t part = 1; part < parts; ++part) tops[0][query].merge(tops[part][query]);
    std::uint64_t place = 0;
    for (const auto& [score, row] : tops[0][query].best()) {
      *ids++ = table.id_of(row);
      scores.at<T>(query, place++) = score;
    }
  }
}

}  // namespace

void multiply(double alpha, const Dense& a, const Scan& table, bool transposed, double beta,
              const Dense& c, unsigned threads) {
  if (c.empty()) return;
  if (!transposed) {
    scale(beta, c);
    return table.for_each_block([&](std::uint64_t first, const Dense& rows) {
      multiply(alpha, a.col_range(first, rows.rows), rows, 1, c, threads);
    });
  }
  const std::size_t parts = scan_parts(table, a.rows, threads);
  const auto score = [&](std::uint64_t first, const Dense& rows) {
    multiply(alpha, a, rows.t(), beta, c.col_range(first, rows.rows), 1);
  };
  run_parts(parts, threads, [&](std::size_t part) { table.for_each_block(score, part, parts); });
}

void top_k(const Scan& table, const Dense& queries, const Dense& scores, std::uint64_t* ids,
           unsigned threads) {
  if (scores.empty()) return;
  visit_floating(scores.type,
                 [&]<class T>(T) { top_k_as<T>(table, queries, scores, ids, threads); });
}

}  // namespace mvd::core
