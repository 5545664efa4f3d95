// Three ways for threads to add into one result without meeting, and the choice between them.
#include <algorithm>
#include <vector>

#include "base/scratch.h"
#include "base/threads.h"
#include "matrix/product_parts.h"

namespace mvd::core {
namespace {

// Each thread takes some columns of the dense matrices, in whole pairs of cache lines.
void scatter_by_bands(const ProductJob& job, unsigned threads) {
  const std::uint64_t unit = 128 / element_bytes(job.c.type);
  const std::uint64_t step = ((job.c.cols - 1) / threads / unit + 1) * unit;
  const auto scatter_band = [&](std::size_t part) {
    const std::uint64_t count = std::min(step, job.c.cols - part * step);
    run_product({job.alpha, job.a, job.b.col_range(part * step, count), job.beta,
                 job.c.col_range(part * step, count), job.far},
                {0, job.a.lines});
  };
  run_parts((job.c.cols - 1) / step + 1, threads, std::cref(scatter_band));
}

// Each thread takes some columns of `a`, and all but the first add into a result of their own.
void scatter_into_copies(const ProductJob& job, unsigned threads) {
  const Parts parts(job.a, threads);
  const std::uint64_t bytes = (job.c.rows * job.c.cols * element_bytes(job.c.type) | 4095) + 1;
  thread_local Scratch<std::byte> scratch;
  std::byte* const copies = scratch.take((threads - 1) * bytes).data();
  const auto result = [&](std::size_t part) {
    return part == 0
               ? job.c
               : Dense::row_major(job.c.type, copies + (part - 1) * bytes, job.c.rows, job.c.cols);
  };
  const auto scatter_part = [&](std::size_t part) {
    run_product({job.alpha, job.a, job.b, part == 0 ? job.beta : 0, result(part), job.far},
                parts[part]);
  };
  run_parts(threads, threads, std::cref(scatter_part));
  for (unsigned part = 1; part < threads; ++part) scale_add(1, result(part), 1, job.c);
}

// Rows of the result at which a sample of the entries falls into equal shares.
std::vector<std::uint64_t> balanced_rows(const Sparse& a, unsigned shares) {
  constexpr std::uint64_t kPerShare = 128;
  constexpr double kGolden = 0.6180339887498949;  // so that no pattern in the matrix is in step
  const std::uint64_t span = a.ends[a.lines - 1] - a.starts[0];
  std::vector<std::uint32_t> sample(kPerShare * shares);
  double place = 0;
  for (std::uint32_t& row : sample) {
    place += place < 1 - kGolden ? kGolden : kGolden - 1;
    row =
        a.indices[a.starts[0] + static_cast<std::uint64_t>(place * static_cast<double>(span - 1))];
  }
  std::vector<std::uint64_t> edges = {0};
  for (auto done = sample.begin(); edges.size() < shares; done += kPerShare) {
    std::nth_element(done, done + kPerShare, sample.end());
    edges.push_back(std::clamp<std::uint64_t>(done[kPerShare], a.base, a.base + a.rows) - a.base);
  }
  edges.push_back(a.rows);
  return edges;
}

// Copies the entries for these rows together, a few columns at a time, so that looking ahead finds
// no other thread's.
template <class T>
void scatter_to_rows(const ProductJob& job, Interval rows) {
  constexpr std::uint64_t kAtOnce = 4096;
  constexpr std::uint64_t kSearched = 64;
  const Sparse& a = job.a;
  const auto low = static_cast<std::uint32_t>(a.base + rows.first);
  const auto count = static_cast<std::uint32_t>(rows.end - rows.first);
  Buffer<std::uint64_t> offsets(kAtOnce + 1);
  Buffer<std::uint32_t> indices;
  Buffer<T> values;
  offsets[0] = 0;
  for (std::uint64_t first = 0, lines = 0; first < a.lines; first += lines) {
    std::uint64_t kept = 0;
    for (lines = 0; kept < kAtOnce && lines < std::min(kAtOnce, a.lines - first);
         offsets[++lines] = kept) {
      const std::uint32_t* from = a.indices + a.starts[first + lines];
      const std::uint32_t* end = a.indices + a.ends[first + lines];
      if (static_cast<std::uint64_t>(end - from) > kSearched) {
        from = std::lower_bound(from, end, low);
        end = std::lower_bound(from, end, std::uint64_t{low} + count);
      }
      indices.reserve(kept + (end - from));
      values.reserve(kept + (end - from));
      for (const T* value = reinterpret_cast<const T*>(a.values) + (from - a.indices); from < end;
           ++from) {
        indices[kept] = *from;
        values[kept] = *value++;
        kept += *from - low < count ? 1 : 0;
      }
    }
    if (kept == 0) continue;
    Sparse some = with_lines(a, offsets.data(), lines);
    some.indices = indices.data();
    some.values = reinterpret_cast<std::byte*>(values.data());
    run_product({job.alpha, some, job.b.row_range(first, lines), 1, job.c, job.far}, {0, lines});
  }
}

// Each thread takes some rows of the result.
void scatter_by_rows(const ProductJob& job, unsigned threads) {
  const std::vector<std::uint64_t> edges = balanced_rows(job.a, threads);
  const auto scatter_part = [&](std::size_t part) {
    const Interval rows = {edges[part], edges[part + 1]};
    scale(job.beta, job.c.row_range(rows.first, rows.end - rows.first));
    visit_floating(job.a.type, [&]<class T>(T) { scatter_to_rows<T>(job, rows); });
  };
  run_parts(threads, threads, std::cref(scatter_part));
}

}  // namespace

void scatter_in_parts(const ProductJob& job, std::uint64_t work, unsigned threads) {
  // Measured: bringing a cache line from another core costs what this much work does.
  constexpr std::uint64_t kTransferWork = 32;
  constexpr std::uint64_t kMostCopiedBytes = 32 << 20;
  const std::uint64_t row_bytes = job.c.cols * element_bytes(job.c.type);
  const std::uint64_t bytes = job.c.rows * row_bytes;
  const std::uint64_t copies =
      std::min(job.a.entries * lines_in_row(job.c) / kTransferWork / (bytes / 64 + 1),
               kMostCopiedBytes / bytes);
  // Narrow bands of a result that is not cached would waste most of what each miss brings.
  const std::uint64_t bands = std::min(row_bytes / (job.far ? 512 : 128), work / kThreadWork / 8);
  if (copies + 1 < threads && job.far && bands < threads) return scatter_by_rows(job, threads);
  if (copies + 1 < std::min<std::uint64_t>(threads, bands)) return scatter_by_bands(job, threads);
  if (copies == 0 || threads == 1) return run_product(job, {0, job.a.lines});
  scatter_into_copies(job, static_cast<unsigned>(std::min<std::uint64_t>(threads, copies + 1)));
}

}  // namespace mvd::core
