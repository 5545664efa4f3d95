#include "table/products.h"

#include "base/threads.h"
#include "matrix/blis.h"

namespace mvd::core {
namespace {

std::size_t scan_parts(const Scan& table, std::uint64_t queries, unsigned threads) {
  const std::uint64_t bytes = table.rows() * table.spec().cols * element_bytes(table.spec().type);
  return bytes >= kParallelBytes / (queries / 8 + 1) ? threads : 1;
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

}  // namespace mvd::core
