// An optimizer's formula as a vector loop, with what all optimizers do before and after it.
// Compiled once for each SIMD target.

#if defined(MVD_TABLE_OPTIMIZERS_FORMULA_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_TABLE_OPTIMIZERS_FORMULA_INL_H_
#undef MVD_TABLE_OPTIMIZERS_FORMULA_INL_H_
#else
#define MVD_TABLE_OPTIMIZERS_FORMULA_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "table/optimizers/rules.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

template <class T>
struct Gradient {
  const T* values;
  T factor;  // kept apart so that a gradient which needs nothing else is never copied
};

// Elements of one row. The weights come first in `from` and `to`, then the parts of the state.
template <class T>
struct Elements {
  std::size_t count;
  Gradient<T> gradient;
  std::array<const T*, 1 + Optimizer::kMostParts> from;
  std::array<T*, 1 + Optimizer::kMostParts> to;
};

template <class T>
HWY_INLINE double sum_of_squares(const T* values, std::size_t count) {
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < count; ++i) sum += values[i] * values[i];
  if (std::isnormal(sum)) [[likely]]
    return sum;
  double exact = 0;  // the gradients that most need clipping are those whose squares overflow
  for (std::size_t i = 0; i < count; ++i) exact += double{values[i]} * values[i];
  return exact;
}

template <class T>
class Formula {
 public:
  // `decayed` has room for the most elements that apply() will get.
  Formula(const Parameters& given, T* decayed)
      : weight_decay_(T(given["weight_decay"])),
        shrinkage_(T(given["lr"] * given["decoupled_decay"])),
        threshold_(optimizer_at(given.optimizer()).applies_l1 ? 0 : T(given["lr"] * given["l1"])),
        decayed_(decayed) {}
  virtual ~Formula() = default;

  // Returns the new row value.
  HWY_INLINE double apply(Elements<T>& elements, double row_value) {
    if (weight_decay_ != 0) add_decay(elements);
    row_value = apply_rule(elements, row_value);
    if (shrinkage_ != 0 || threshold_ != 0) shrink(elements);
    return row_value;
  }

 private:
  virtual double apply_rule(const Elements<T>& elements, double row_value) = 0;

  void add_decay(Elements<T>& elements) const {
    const Gradient<T> gradient = std::exchange(elements.gradient, {decayed_, 1});
    const T* const weights = elements.from[0];
    T* const decayed = decayed_;
    const T decay = weight_decay_;
#pragma omp simd
    for (std::size_t i = 0; i < elements.count; ++i)
      decayed[i] = gradient.factor * gradient.values[i] + decay * weights[i];
  }

  void shrink(const Elements<T>& elements) const {
    const T* const before = elements.from[0];
    T* const after = elements.to[0];
    const T shrinkage = shrinkage_;
    const T threshold = threshold_;
#pragma omp simd
    for (std::size_t i = 0; i < elements.count; ++i) {
      const T weight = after[i] - shrinkage * before[i];
      after[i] = std::abs(weight) <= threshold ? 0 : weight - std::copysign(threshold, weight);
    }
  }

  T weight_decay_;
  T shrinkage_;
  T threshold_;
  T* decayed_;
};

template <class T, class Rule>
class FormulaOf final : public Formula<T> {
 public:
  FormulaOf(const Parameters& given, T* decayed) : Formula<T>(given, decayed), rule_(given) {}

 private:
  [[gnu::flatten]] double apply_rule(const Elements<T>& given, double row_value) override {
    constexpr std::size_t kParts = Rule::kAbout.part_count();
    // Copies, because every store could alias the originals.
    const std::size_t count = given.count;
    const T* const gradient = given.gradient.values;
    const T factor = given.gradient.factor;
    if constexpr (Rule::kAbout.needs_mean_square) {
      rule_.begin_row(row_value, sum_of_squares(gradient, count) * factor * factor /
                                     static_cast<double>(count));
    } else if constexpr (Rule::kAbout.row_value != nullptr) {
      rule_.begin_row(row_value, 0);
    }
    const Rule rule = rule_;
    const auto from = given.from;
    const auto to = given.to;
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      T weight = from[0][i];
      T first = kParts > 0 ? from[1][i] : 0;
      T second = kParts > 1 ? from[2][i] : 0;
      if constexpr (kParts == 0) rule.step(weight, factor * gradient[i]);
      if constexpr (kParts == 1) rule.step(weight, factor * gradient[i], first);
      if constexpr (kParts == 2) rule.step(weight, factor * gradient[i], first, second);
      to[0][i] = weight;
      if constexpr (kParts > 0) to[1][i] = first;
      if constexpr (kParts > 1) to[2][i] = second;
    }
    return row_value;
  }

  Rule rule_;
};

// Calls `use` with the formula of the optimizer that the parameters belong to.
template <class T, std::size_t kIndex = 0>
void with_formula(const Parameters& given, T* decayed,
                  const std::function<void(Formula<T>&)>& use) {
  if constexpr (kIndex < std::tuple_size_v<Rules<T>>) {
    if (given.optimizer() != kIndex + 1) return with_formula<T, kIndex + 1>(given, decayed, use);
    FormulaOf<T, typename std::tuple_element_t<kIndex, Rules<T>>::type> formula(given, decayed);
    use(formula);
  }
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
