#include "word2vec/gradient.h"

#include <cmath>

// Highway compiles what follows once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "word2vec/gradient.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/dot/dot-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace word2vec::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Sets `out` to the sum of `rows`, each times its weight. The weights lie `stride` apart.
HWY_INLINE void mix(std::span<const float> rows, const float* weights, std::size_t stride,
                    std::span<float> out) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t column = 0;
  for (; column + 2 * lanes <= out.size(); column += 2 * lanes) {
    auto left = hn::Zero(tag);
    auto right = hn::Zero(tag);
    for (std::size_t at = column, w = 0; at < rows.size(); at += out.size(), w += stride) {
      const auto weight = hn::Set(tag, weights[w]);
      left = hn::MulAdd(weight, hn::LoadU(tag, &rows[at]), left);
      right = hn::MulAdd(weight, hn::LoadU(tag, &rows[at + lanes]), right);
    }
    hn::StoreU(left, tag, &out[column]);
    hn::StoreU(right, tag, &out[column + lanes]);
  }
  for (; column < out.size(); ++column) {
    float sum = 0;
    for (std::size_t at = column, w = 0; at < rows.size(); at += out.size(), w += stride) {
      sum += weights[w] * rows[at];
    }
    out[column] = sum;
  }
}

void compute(Batch& near, Batch& targets, float rate, std::vector<float>& steps) {
  const std::size_t width = near.width();
  const std::size_t count = targets.ids.size();
  steps.resize(near.ids.size() * count);
  for (std::size_t n = 0; n < near.ids.size(); ++n) {
    for (std::size_t t = 0; t < count; ++t) {
      steps[n * count + t] = hn::Dot::Compute<0>(hn::ScalableTag<float>(), &near.rows()[n * width],
                                                 &targets.rows()[t * width], width);
    }
  }
  // A step is the rate times the label less the sigmoid of the score.
  for (float& step : steps) step = -rate / (1 + std::exp(-step));
  for (std::size_t n = 0; n < near.ids.size(); ++n) steps[n * count] += rate;

  for (std::size_t n = 0; n < near.ids.size(); ++n) {
    mix(targets.rows(), &steps[n * count], 1, near.changes().subspan(n * width, width));
  }
  for (std::size_t t = 0; t < count; ++t) {
    mix(near.rows(), &steps[t], count, targets.changes().subspan(t * width, width));
  }
}

}  // namespace word2vec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace word2vec {

HWY_EXPORT(compute);

void find_changes(Batch& near, Batch& targets, float rate, std::vector<float>& steps) {
  HWY_DYNAMIC_DISPATCH(compute)(near, targets, rate, steps);
}

}  // namespace word2vec
#endif
