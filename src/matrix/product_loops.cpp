#include "matrix/product_loops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "simd/look_ahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matrix/product_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// Some columns of the dense matrices, as many as fit in registers.
template <class T>
struct Panel {
  const Sparse& a;
  const T* b;
  std::size_t b_step;
  T* c;
  std::size_t c_step;
  std::size_t width;
  T alpha;
  T beta;
  Interval lines;
};

// The rows of a dense matrix, by a sparse matrix's stored indices.
template <class T>
class IndexedRows {
 public:
  HWY_INLINE IndexedRows(T* data, std::size_t step, const Panel<std::remove_const_t<T>>& panel,
                         std::size_t fixed_bytes)
      : origin_(reinterpret_cast<std::uintptr_t>(data) - panel.a.base * step * sizeof(T)),
        step_bytes_(step * sizeof(T)),
        indices_(panel.a.indices),
        fetcher_(fixed_bytes != 0 ? fixed_bytes : panel.width * sizeof(T)),
        ahead_(distances(fetcher_.bytes(), SIZE_MAX).far * 2),
        last_(std::max<std::uint64_t>(panel.a.ends[panel.lines.end - 1], 1) - 1) {}

  HWY_INLINE T* operator[](std::uint64_t entry) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a slice's origin lies before the matrix
    return reinterpret_cast<T*>(origin_ + indices_[entry] * step_bytes_);
  }

  HWY_INLINE void fetch_after(std::uint64_t entry) const {
    fetcher_.fetch<Intent::kLater>(
        reinterpret_cast<const std::byte*>((*this)[std::min(entry + ahead_, last_)]));
  }

 private:
  std::uintptr_t origin_;
  std::size_t step_bytes_;
  const std::uint32_t* indices_;
  RowFetcher fetcher_;
  std::size_t ahead_;
  std::uint64_t last_;
};

template <class Span, bool kFar, class T = typename Span::Lane>
HWY_NOINLINE void gather_panel(const Panel<T>& given) {
  const Panel<T> panel = given;  // a copy, because every store to the result could alias it
  const std::uint64_t* const starts = panel.a.starts;
  const std::uint64_t* const ends = panel.a.ends;
  const T* const values = reinterpret_cast<const T*>(panel.a.values);
  const IndexedRows<const T> b(panel.b, panel.b_step, panel, Span::kFixedBytes);
  const auto take = [&](Span& sum, std::uint64_t entry) MVD_INLINE_LAMBDA {
    if constexpr (kFar) b.fetch_after(entry);
    sum.accumulate(values[entry], b[entry], nullptr);
  };
  for (std::uint64_t row = panel.lines.first; row < panel.lines.end; ++row) {
    Span sum(panel.width);
    sum.start(nullptr);
    std::uint64_t entry = starts[row];
    const std::uint64_t end = ends[row];
    // One register's additions would each wait for the one before.
    if constexpr (Span::kRegisters <= 2) {
      Span other = sum;
      for (; entry + 2 <= end; entry += 2) {
        take(sum, entry);
        take(other, entry + 1);
      }
      if (entry < end) take(sum, entry);
      sum.merge(other);
    } else {
      for (; entry < end; ++entry) take(sum, entry);
    }
    T* const out = panel.c + row * panel.c_step;
    if (panel.alpha != 1) sum.scale(panel.alpha);
    if (panel.beta != 0) sum.accumulate(panel.beta, out, nullptr);
    sum.finish(out);
  }
}

template <class Span, bool kFar, class T = typename Span::Lane>
HWY_NOINLINE void scatter_panel(const Panel<T>& given) {
  const Panel<T> panel = given;
  const std::uint64_t* const starts = panel.a.starts;
  const std::uint64_t* const ends = panel.a.ends;
  const T* const values = reinterpret_cast<const T*>(panel.a.values);
  const IndexedRows<T> c(panel.c, panel.c_step, panel, Span::kFixedBytes);
  for (std::uint64_t column = panel.lines.first; column < panel.lines.end; ++column) {
    Span row(panel.width);
    row.load(panel.b + column * panel.b_step);
    if (panel.alpha != 1) row.scale(panel.alpha);
    for (std::uint64_t entry = starts[column], end = ends[column]; entry < end; ++entry) {
      if constexpr (kFar) c.fetch_after(entry);
      row.add_to(values[entry], c[entry]);
    }
  }
}

// A vector with no gaps, by a sparse matrix's stored indices.
template <class T>
HWY_INLINE T* indexed_vector(T* data, const Sparse& a) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as for IndexedRows
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(data) - a.base * sizeof(T));
}

// Two indices come with each load, since loads are what limits these loops.
struct IndexPair {
  HWY_INLINE explicit IndexPair(const std::uint32_t* at) { std::memcpy(&both, at, sizeof both); }
  [[nodiscard]] HWY_INLINE std::uint64_t first() const { return both & UINT32_MAX; }
  [[nodiscard]] HWY_INLINE std::uint64_t second() const { return both >> 32; }
  std::uint64_t both;
};

template <class T, bool kFar>
HWY_INLINE void fetch_four(const T* vector, const std::uint32_t* indices, std::uint64_t entry,
                           std::uint64_t last) {
  constexpr std::uint64_t kAhead = 64;
  if (!kFar || entry + kAhead + 4 > last) return;
  HWY_UNROLL(4)
  for (std::uint64_t i = 0; i < 4; ++i)
    prefetch<Intent::kLater>(vector + indices[entry + kAhead + i]);
}

// For one column. Four loads fill a vector faster than AMD's gather instruction does.
template <class T, bool kFar>
HWY_NOINLINE void gather_vector(const ProductJob& job, Interval lines) {
  const hn::CappedTag<T, 4> tag;
  const std::uint64_t* const starts = job.a.starts;
  const std::uint64_t* const ends = job.a.ends;
  const std::uint32_t* const indices = job.a.indices;
  const T* const values = reinterpret_cast<const T*>(job.a.values);
  const T* const x = indexed_vector(&job.b.at<const T>(0, 0), job.a);
  T* const y = &job.c.at<T>(0, 0);
  const auto alpha = T(job.alpha);
  const auto beta = T(job.beta);
  const auto [first, stop] = lines;
  const std::uint64_t last = kFar && first < stop ? ends[stop - 1] : 0;
  for (std::uint64_t row = first; row < stop; ++row) {
    std::uint64_t entry = starts[row];
    const std::uint64_t end = ends[row];
    const auto four = [&](std::uint64_t at, auto sums) MVD_INLINE_LAMBDA {
      fetch_four<T, kFar>(x, indices, at, last);
      const IndexPair low(indices + at);
      const IndexPair high(indices + at + 2);
      HWY_ALIGN const std::array<T, 4> chosen = {x[low.first()], x[low.second()], x[high.first()],
                                                 x[high.second()]};
      for (std::size_t i = 0; i < 4; i += hn::MaxLanes(tag))
        sums = hn::MulAdd(hn::LoadU(tag, values + at + i), hn::Load(tag, chosen.data() + i), sums);
      return sums;
    };
    T sum = 0;
    if (end - entry >= 8) {
      auto even = hn::Zero(tag);
      auto odd = even;
      for (; entry + 8 <= end; entry += 8) {
        even = four(entry, even);
        odd = four(entry + 4, odd);
      }
      sum = hn::GetLane(hn::SumOfLanes(tag, hn::Add(even, odd)));
    }
    const auto one = [&]() MVD_INLINE_LAMBDA {
      sum += values[entry] * x[indices[entry]];
      ++entry;
    };
    const std::uint64_t left = end - entry;
    if (left > 0) fetch_four<T, kFar>(x, indices, entry, last);
    if (left > 4) fetch_four<T, kFar>(x, indices, entry + 4, last);
    if ((left & 4) != 0) one(), one(), one(), one();
    if ((left & 2) != 0) one(), one();
    if ((left & 1) != 0) one();
    y[row] = beta != 0 ? alpha * sum + beta * y[row] : alpha * sum;
  }
}

// c = beta c. A load cannot be served from memset's masked stores, and would wait for them.
template <class T>
HWY_INLINE void start_vector(double beta, const Dense& c) {
  const hn::CappedTag<T, 4> tag;
  constexpr std::uint64_t kShort = 256;
  if (beta != 0 || c.rows < 4 || c.rows > kShort) return scale(beta, c);
  T* const y = &c.at<T>(0, 0);
  const std::uint64_t last = c.rows - hn::MaxLanes(tag);
  for (std::uint64_t i = 0; i < c.rows; i += hn::MaxLanes(tag))
    hn::StoreU(hn::Zero(tag), tag, y + std::min(i, last));
}

template <class T, bool kFar>
HWY_NOINLINE void scatter_vector(const ProductJob& job, Interval lines) {
  const std::uint64_t* const starts = job.a.starts;
  const std::uint64_t* const ends = job.a.ends;
  const std::uint32_t* const indices = job.a.indices;
  const T* const values = reinterpret_cast<const T*>(job.a.values);
  const T* const x = &job.b.at<T>(0, 0);
  T* const y = indexed_vector(&job.c.at<T>(0, 0), job.a);
  const auto alpha = T(job.alpha);
  const auto [first, stop] = lines;
  const std::uint64_t last = kFar && first < stop ? ends[stop - 1] : 0;
  start_vector<T>(job.beta, job.c);
  for (std::uint64_t column = first; column < stop; ++column) {
    const T factor = alpha * x[column];
    std::uint64_t entry = starts[column];
    const std::uint64_t end = ends[column];
    const auto two = [&]() MVD_INLINE_LAMBDA {
      const IndexPair pair(indices + entry);
      y[pair.first()] += factor * values[entry];
      y[pair.second()] += factor * values[entry + 1];
      entry += 2;
    };
    while (entry + 4 <= end) {
      fetch_four<T, kFar>(y, indices, entry, last);
      two();
      two();
    }
    if (entry < end) fetch_four<T, kFar>(y, indices, entry, last);
    if (entry + 2 <= end) two();
    if (entry < end) y[indices[entry]] += factor * values[entry];
  }
}

template <class Span>
struct GatherLoops {
  static constexpr std::array kValue = {&gather_panel<Span, false>, &gather_panel<Span, true>};
};
template <class Span>
struct ScatterLoops {
  static constexpr std::array kValue = {&scatter_panel<Span, false>, &scatter_panel<Span, true>};
};

// With AVX-512's 32 registers, twice as many as a short span usually takes.
template <class T>
constexpr std::size_t kWidestPanel = kMostVectors* kFullLanes<T>*(HWY_MAX_BYTES == 64 ? 2 : 1);

template <class T, template <class> class Loops>
auto panel_loops(std::size_t width) {
  return width == kWidestPanel<T> ? Loops<ExactSpan<T, kWidestPanel<T>>>::kValue
                                  : for_short_length<T, Loops>(width);
}

template <class T>
auto vector_loop(const ProductJob& job) {
  if (job.far) return job.a.by_rows() ? gather_vector<T, true> : scatter_vector<T, true>;
  return job.a.by_rows() ? gather_vector<T, false> : scatter_vector<T, false>;
}

template <class T>
auto loop_for(const ProductJob& job, std::size_t width) {
  return (job.a.by_rows() ? panel_loops<T, GatherLoops>(width)
                          : panel_loops<T, ScatterLoops>(width))[job.far ? 1 : 0];
}

template <class T>
void for_each_panel(const ProductJob& job, Interval lines) {
  // A small product with one column takes less time than the general way to it does.
  if (job.c.cols == 1 && job.b.row_step == 1 && job.c.row_step == 1) {
    return vector_loop<T>(job)(job, lines);
  }
  if (!job.a.by_rows()) scale(job.beta, job.c);
  if (lines.first == lines.end) return;
  for (std::size_t first = 0, width = 0; first < job.c.cols; first += width) {
    const std::size_t left = job.c.cols - first;
    width =
        left >= kWidestPanel<T> ? kWidestPanel<T> : std::min(left, kMostVectors * kFullLanes<T>);
    loop_for<T>(job, width)({job.a, &job.b.at<T>(0, first), job.b.row_step, &job.c.at<T>(0, first),
                             job.c.row_step, width, T(job.alpha), T(job.beta), lines});
  }
}

}  // namespace

void product_on_target(const ProductJob& job, Interval lines) {
  visit_floating(job.a.type, [&]<class T>(T /*type*/) { for_each_panel<T>(job, lines); });
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(product_on_target);

void run_product(const ProductJob& job, Interval lines) {
  HWY_DYNAMIC_DISPATCH(product_on_target)(job, lines);
}

}  // namespace mvd::core
#endif
