#include "word2vec/skip_gram.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace word2vec {

SkipGram::SkipGram(Model model, const Settings& settings, std::span<const std::int64_t> counts,
                   int rank)
    : model_(std::move(model)),
      settings_(settings),
      random_(settings.seed * 4099 + rank),
      near_(2 * static_cast<std::size_t>(settings.window), settings.width),
      targets_(1 + settings.negatives, settings.width) {
  const double frequent = settings.sample * std::accumulate(counts.begin(), counts.end(), 0.0);
  std::vector<double> weights;
  for (const std::int64_t count : counts) {
    const double rarity = settings.sample > 0 ? frequent / static_cast<double>(count) : 1;
    keep_chance_.push_back(static_cast<float>(std::sqrt(rarity) + rarity));
    weights.push_back(std::pow(count, 0.75));
  }
  noise_ = {weights.begin(), weights.end()};
}

void SkipGram::train(std::span<const std::int32_t> text, float rate) {
  std::uniform_real_distribution<float> chance;
  kept_.clear();
  for (const std::int32_t word : text) {
    if (chance(random_) < keep_chance_[word]) kept_.push_back(word);
  }
  if (kept_.size() < 2) return;
  for (std::size_t centre = 0; centre < kept_.size(); ++centre) {
    choose_words(centre);
    update(rate);
  }
}

// A window of random size makes near words count for more than far ones.
void SkipGram::choose_words(std::size_t centre) {
  const std::size_t reach = 1 + random_() % settings_.window;
  const std::size_t end = std::min(centre + reach + 1, kept_.size());
  near_.ids.clear();
  for (std::size_t at = centre - std::min(centre, reach); at < end; ++at) {
    if (at != centre) near_.ids.push_back(kept_[at]);
  }
  targets_.ids = {kept_[centre]};
  for (int drawn = 0; drawn < settings_.negatives; ++drawn) {
    const std::int32_t negative = noise_(random_);
    if (negative != kept_[centre]) targets_.ids.push_back(negative);
  }
}

// Get, compute, add. Other workers change the same rows meanwhile, and no change is lost.
void SkipGram::update(float rate) {
  model_.vectors.get(near_.ids, near_.rows());
  model_.targets.get(targets_.ids, targets_.rows());
  find_changes(near_, targets_, rate, steps_);
  model_.vectors.add(near_.ids, near_.changes());
  model_.targets.add(targets_.ids, targets_.changes());
}

}  // namespace word2vec
