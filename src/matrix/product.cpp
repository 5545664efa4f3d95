#include "matrix/product.h"

#include <algorithm>
#include <vector>

#include "base/threads.h"
#include "matrix/product_parts.h"

namespace mvd::core {
namespace {

constexpr std::uint64_t kPartWork = 512 << 10;
constexpr std::uint64_t kCachedBytes = 2 << 20;

// A row that outweighs a whole part is cut into pieces, whose products are then added up.
void gather_long_row(const ProductJob& job, std::uint64_t row, unsigned threads) {
  const std::uint64_t start = job.a.starts[row];
  const std::uint64_t length = job.a.ends[row] - start;
  std::vector<std::uint64_t> offsets(threads + 1);
  for (unsigned piece = 0; piece <= threads; ++piece)
    offsets[piece] = start + length * piece / threads;
  const Sparse pieces = with_lines(job.a, offsets.data(), threads);
  const OwnedDense sums(job.c.type, threads, job.c.cols);
  const ProductJob each{job.alpha, pieces, job.b, 0, *sums, job.far};
  run_parts(threads, threads, [&](std::size_t piece) { run_product(each, {piece, piece + 1}); });
  for (unsigned piece = 0; piece < threads; ++piece)
    scale_add(1, sums->row_range(piece, 1), piece == 0 ? job.beta : 1, job.c.row_range(row, 1));
}

void gather_in_parts(const ProductJob& job, std::uint64_t work, unsigned threads) {
  const Parts parts(job.a, (work / kPartWork / threads + 1) * threads);
  // Such a row can only be the last of its part.
  const auto ends_in_long_row = [&](Interval rows) {
    return threads > 1 && rows.first < rows.end &&
           job.a.ends[rows.end - 1] - job.a.starts[rows.end - 1] > parts.cost();
  };
  std::atomic<bool> has_long_rows = false;
  const auto gather_part = [&](std::size_t part) {
    Interval rows = parts[part];
    if (ends_in_long_row(rows)) {
      --rows.end;
      has_long_rows = true;
    }
    run_product(job, rows);
  };
  run_parts(parts.count(), threads, std::cref(gather_part));
  for (std::uint64_t part = 0; has_long_rows && part < parts.count(); ++part) {
    if (ends_in_long_row(parts[part])) gather_long_row(job, parts[part].end - 1, threads);
  }
}

[[gnu::always_inline]] inline void multiply_whole_rows(double alpha, const Sparse& a,
                                                       const Dense& b, double beta, const Dense& c,
                                                       unsigned threads) {
  const Dense& chosen = a.by_rows() ? b : c;
  const ProductJob job{alpha, a, b, beta, c, chosen.span_bytes() > kCachedBytes};
  const std::uint64_t work = (a.entries + a.lines * kLineCost) * lines_in_row(c);
  if (work < 2 * kThreadWork) return run_product(job, {0, a.lines});
  threads = static_cast<unsigned>(std::min<std::uint64_t>(threads, work / kThreadWork));
  a.by_rows() ? gather_in_parts(job, work, threads) : scatter_in_parts(job, work, threads);
}

// For so few entries that turning a dense matrix would cost more than the product.
void multiply_in_place(double alpha, const Sparse& a, const Dense& b, double beta, const Dense& c) {
  scale(beta, c);
  visit_floating(a.type, [&]<class T>(T) {
    for (std::uint64_t j = 0; j < c.cols; ++j) {
      a.for_each<T>([&](std::uint64_t row, std::uint64_t col, T value) {
        c.at<T>(row, j) += T(alpha) * value * b.at<T>(col, j);
      });
    }
  });
}

}  // namespace

void multiply(double alpha, const Sparse& a, const Dense& b, double beta, const Dense& c,
              unsigned threads) {
  if (c.empty() || a.entries == 0 || alpha == 0) return scale(beta, c);
  if (a.has_blocks()) return multiply_from_blocks(alpha, a, b, beta, c, threads);
  if (b.has_whole_rows() && c.has_whole_rows())
    return multiply_whole_rows(alpha, a, b, beta, c, threads);

  const std::uint64_t b_rows = b.has_whole_rows() ? 0 : b.rows;
  const std::uint64_t c_rows = c.has_whole_rows() ? 0 : c.rows;
  if (a.entries + a.lines < b_rows + c_rows) return multiply_in_place(alpha, a, b, beta, c);
  // A few columns at a time, which bounds the copies.
  const std::uint64_t step = std::min<std::uint64_t>(c.cols, 64);
  const OwnedDense b_copy(b.type, b_rows, step);
  const OwnedDense c_copy(c.type, c_rows, step);
  for (std::uint64_t first = 0; first < c.cols; first += step) {
    const std::uint64_t count = std::min(step, c.cols - first);
    const Dense from = b_rows > 0 ? b_copy->col_range(0, count) : b.col_range(first, count);
    const Dense to = c_rows > 0 ? c_copy->col_range(0, count) : c.col_range(first, count);
    if (b_rows > 0) copy(b.col_range(first, count), from);
    multiply_whole_rows(alpha, a, from, c_rows > 0 ? 0 : beta, to, threads);
    if (c_rows > 0) scale_add(1, to, beta, c.col_range(first, count));
  }
}

}  // namespace mvd::core
