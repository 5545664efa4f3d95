#include "simd/tuner.h"

#include <algorithm>
#include <numeric>

namespace mvd::core {

Tuner::Trial Tuner::begin(std::size_t rows) const {
  constexpr std::size_t kFewestRows = 16;
  if (calls_until_trials == 0) {
    calls_until_trials = kCallsBetweenTrials;
    chosen_ = kUndecided;
  }
  if (rows < kFewestRows) return {usual_, kSamples, {}};
  const unsigned turn = begun_.fetch_add(1, std::memory_order_relaxed);
  // Each round starts at another plan, in case the calls come in a pattern.
  const unsigned round = turn / plans_;
  return {(turn + round) % plans_, round % kSamples, std::chrono::steady_clock::now()};
}

void Tuner::end(const Trial& trial, std::size_t rows) const {
  if (trial.sample == kSamples) return;
  const std::chrono::duration<float> taken = std::chrono::steady_clock::now() - trial.start;
  costs_[trial.plan][trial.sample].store(taken.count() / static_cast<float>(rows),
                                         std::memory_order_relaxed);
  if ((ended_.fetch_add(1, std::memory_order_relaxed) + 1) % (kSamples * plans_) != 0) return;

  std::array<float, kMostPlans> typical{};
  for (unsigned plan = 0; plan < plans_; ++plan) {
    std::array<float, kSamples> costs{};
    std::ranges::copy(costs_[plan], costs.begin());
    std::ranges::sort(costs);
    typical[plan] = std::accumulate(&costs[kSamples / 8], &costs[kSamples - kSamples / 4], 0.0F);
  }
  typical[usual_] *= 0.98F;
  chosen_ = static_cast<unsigned>(std::min_element(typical.begin(), typical.begin() + plans_) -
                                  typical.begin());
}

}  // namespace mvd::core
