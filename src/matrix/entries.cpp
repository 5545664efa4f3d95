#include "matrix/entries.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.h"
#include "matrix/build.h"

namespace mvd::core {
namespace {

// Calls visit(values, count) for runs that together hold every stored value.
template <class T, class Visit>
void for_each_run(const Sparse& a, const Visit& visit) {
  if (a.entries == 0) return;
  if (a.is_packed()) return visit(a.line<T>(0).values, a.entries);
  for (std::uint64_t k = 0; k < a.lines; ++k) visit(a.line<T>(k).values, a.line<T>(k).count);
}

// Calls visit(stored value&, the element of `dense` in its place&).
template <class T, class Visit>
void for_each_cell(const Sparse& a, const Dense& dense, const Visit& visit) {
  const Dense lines = a.by_rows() ? dense : dense.t();
  for (std::uint64_t k = 0; k < a.lines && a.entries > 0; ++k) {
    const Line<T> line = a.line<T>(k);
    T* const cells = &lines.at<T>(line.id, 0);
    if (a.has_blocks() && lines.col_step == 1) {
      for (std::uint64_t i = 0; i < line.count; ++i) visit(line.values[i], cells[i]);
    } else {
      for (std::uint64_t i = 0; i < line.count; ++i)
        visit(line.values[i], cells[line.index(i) * lines.col_step]);
    }
  }
}

// The entries of a matrix in storage order, one at a time.
template <class T>
class EntryWalker {
 public:
  using Place = std::pair<std::uint64_t, std::uint64_t>;
  static constexpr Place kEnd = {UINT64_MAX, 0};

  explicit EntryWalker(const Sparse& matrix) : matrix_(matrix) {}

  Place place() {
    for (; at_ == line_.count; at_ = 0) {
      if (next_line_ == matrix_.lines) return kEnd;
      line_ = matrix_.line<T>(next_line_++);
    }
    return {line_.id, line_.index(at_)};
  }
  double take() { return line_.values[at_++]; }

 private:
  const Sparse& matrix_;
  Line<T> line_{};
  std::uint64_t next_line_ = 0;
  std::uint64_t at_ = 0;
};

template <class A, class B>
bool equal_entries(EntryWalker<A> a, EntryWalker<B> b, double tolerance) {
  while (std::min(a.place(), b.place()) != a.kEnd) {
    const auto order = a.place() <=> b.place();
    const double x = std::is_lteq(order) ? a.take() : 0;
    const double y = std::is_gteq(order) ? b.take() : 0;
    if (!(x == y || std::abs(x - y) <= tolerance || (std::isnan(x) && std::isnan(y)))) return false;
  }
  return true;
}

// A NaN stays one.
template <class T>
void threshold_run(T* values, std::uint64_t count, mvd_threshold kind, T t) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const T low = kind == MVD_THRESHOLD_TOP      ? -kInfinity
                : kind == MVD_THRESHOLD_BOTTOM ? t
                                               : -std::abs(t);
  const T high = kind == MVD_THRESHOLD_BOTTOM ? kInfinity
                 : kind == MVD_THRESHOLD_TOP  ? t
                                              : std::abs(t);
  for (std::uint64_t i = 0; i < count; ++i) {
    const T limited = std::clamp(values[i], low, high);
    values[i] = kind != MVD_THRESHOLD_SOFT ? limited
                : values[i] == limited     ? 0
                                           : values[i] - limited;
  }
}

}  // namespace

void scale_add(double alpha, const Sparse& a, double beta, const Dense& c) {
  scale(beta, c);
  if (alpha == 0) return;
  visit_floating(a.type, [&]<class T>(T) {
    for_each_cell<T>(a, c, [factor = T(alpha)](T value, T& cell) { cell += factor * value; });
  });
}

void diagonal(const Sparse& a, const Dense& out) {
  scale(0, out);
  visit_floating(a.type, [&]<class T>(T) {
    for (std::uint64_t k = 0; k < a.lines; ++k) {
      const Line<T> line = a.line<T>(k);
      if (line.id >= out.cols) break;
      const std::uint64_t at =
          a.has_blocks()
              ? line.id
              : std::lower_bound(line.indices, line.indices + line.count, line.id + line.base) -
                    line.indices;
      if (at < line.count && line.index(at) == line.id) out.at<T>(0, line.id) = line.values[at];
    }
  });
}

bool equal(const Sparse& one, const Sparse& another, double tolerance) {
  // If they lie across each other, the one with more lines is turned.
  const Sparse& a = one.outer() <= another.outer() ? one : another;
  const Sparse& b = one.outer() <= another.outer() ? another : one;
  if (!(tolerance >= 0))
    fail(MVD_INVALID, "the tolerance is {}, but must be zero or more", tolerance);
  if (a.rows != b.rows || a.cols != b.cols) return false;
  const bool alike = a.by_rows() == b.by_rows();
  const SparseData turned =
      alike ? SparseData{} : convert(b, {a.by_rows() ? MVD_CSR : MVD_CSC, b.type, b.rows, b.cols});
  const Sparse other = alike ? b : turned.view();
  return visit_floating(a.type, [&]<class A>(A) {
    return visit_floating(b.type, [&]<class B>(B) {
      return equal_entries(EntryWalker<A>(a), EntryWalker<B>(other), tolerance);
    });
  });
}

double total(const Sparse& a, mvd_total kind) {
  Total sum(kind);
  visit_floating(a.type, [&]<class T>(T) {
    for_each_run<T>(a, [&](const T* values, std::uint64_t count) {
      sum.add(a.type, reinterpret_cast<const std::byte*>(values), count);
    });
  });
  return sum.result();
}

std::string to_text(const Sparse& a) {
  std::string text = fmt::format("{} x {} {} {}, {} entries\n", a.rows, a.cols, type_name(a.type),
                                 format_name(a.format), a.entries);
  const auto out = std::back_inserter(text);
  visit_floating(a.type, [&]<class T>(T) {
    for (std::uint64_t k = 0; k < a.lines; ++k) {
      const Line<T> line = a.line<T>(k);
      if (line.count == 0) continue;
      fmt::format_to(out, "{} {}:", a.by_rows() ? "row" : "column", line.id);
      for (std::uint64_t i = 0; i < line.count; ++i)
        fmt::format_to(out, " {}:{}", line.index(i), line.values[i]);
      text += '\n';
    }
  });
  return text;
}

void threshold(const Sparse& a, mvd_threshold kind, double t) {
  if (kind < 0 || kind > MVD_THRESHOLD_SOFT) fail(MVD_INVALID, "threshold {} is unknown", kind);
  if (std::isnan(t)) fail(MVD_INVALID, "the threshold is not a number");
  if (kind == MVD_THRESHOLD_SOFT && t < 0)
    fail(MVD_INVALID, "a soft threshold must be zero or more, not {}", t);
  visit_floating(a.type, [&]<class T>(T) {
    for_each_run<T>(
        a, [&](T* values, std::uint64_t count) { threshold_run(values, count, kind, T(t)); });
  });
}

void momentum_update(const Sparse& gradient, const Dense& state, double momentum) {
  if (!(momentum >= 0 && momentum <= 1))
    fail(MVD_INVALID, "the momentum is {}, but must be from 0 to 1", momentum);
  visit_floating(gradient.type, [&]<class T>(T) {
    for_each_cell<T>(gradient, state, [kept = T(momentum)](T& value, T& cell) {
      value = cell = (1 - kept) * value + kept * cell;
    });
  });
}

double adagrad_update(const Sparse& gradient, const Dense& state) {
  double factors = 0;
  visit_floating(gradient.type, [&]<class T>(T) {
    for_each_cell<T>(gradient, state, [&](T& value, T& cell) {
      cell += value * value;
      const T factor = 1 / std::sqrt(T(1e-16) + cell);
      value *= factor;
      factors += factor;
    });
  });
  return gradient.entries > 0 ? factors / static_cast<double>(gradient.entries) : 1;
}

}  // namespace mvd::core
