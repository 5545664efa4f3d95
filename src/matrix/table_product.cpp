#include <algorithm>

#include "base/error.h"
#include "base/scratch.h"
#include "matrix/build.h"
#include "matrix/product.h"
#include "ops/bags.h"

namespace mvd::core {
namespace {

// Rows of packed CSR are bags whose weights are the values.
Bags bags_of_rows(const Sparse& a, std::uint64_t first, std::uint64_t count) {
  const std::uint64_t start = a.starts[first];
  thread_local Scratch<std::uint32_t> scratch;
  const std::span<std::uint32_t> offsets = scratch.take(count + 1);
  for (std::uint64_t i = 0; i <= count; ++i)
    offsets[i] = static_cast<std::uint32_t>(a.starts[first + i] - start);
  const mvd_rows ids = mvd_unsigned_ids32(a.indices + start, offsets.back());
  return {.pooling = MVD_POOL_SUM,
          .given_ids = ids,
          .ids = ids_of(ids),
          .offsets = offsets,
          .positions = nullptr,
          .weights = a.values + start * element_bytes(a.type),
          .winners = nullptr};
}

}  // namespace

void multiply(double alpha, const Sparse& a,
              const std::function<void(const Bags&, std::byte*)>& pool, double beta,
              const Dense& c) {
  if (c.empty() || a.entries == 0 || alpha == 0) return scale(beta, c);
  const Compressed rows(a, MVD_CSR);
  const bool is_direct = alpha == 1 && beta == 0 && c.is_packed();
  constexpr std::uint64_t kHeldBytes = 16 << 20;
  const std::uint64_t most = std::min(c.rows, kHeldBytes / (c.cols * element_bytes(c.type)) + 1);
  const OwnedDense held(c.type, is_direct ? 0 : most, c.cols);
  for (std::uint64_t first = 0, count = 0; first < c.rows; first += count) {
    // The offsets of bags have 32 bits, which any one row fits.
    const std::uint64_t* const ends = rows->ends + first;
    count = std::upper_bound(ends, ends + std::min(most, c.rows - first),
                             rows->starts[first] + UINT32_MAX) -
            ends;
    const Bags bags = bags_of_rows(*rows, first, count);
    const Dense out = is_direct ? c.row_range(first, count) : held->row_range(0, count);
    pool(bags, out.data);
    if (!is_direct) scale_add(alpha, out, beta, c.row_range(first, count));
  }
}

}  // namespace mvd::core
