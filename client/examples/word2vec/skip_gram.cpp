#include "word2vec/skip_gram.h"

#include <algorithm>
#include <array>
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
  if (model_.is_remote) caches_.emplace(Caches{RowCache(model_.vectors), RowCache(model_.targets)});
}

void SkipGram::train(std::span<const std::int32_t> text, float rate) {
  std::uniform_real_distribution<float> chance;
  kept_.clear();
  for (const std::int32_t word : text) {
    if (chance(random_) < keep_chance_[word]) kept_.push_back(word);
  }
  if (kept_.size() < 2) return;
  // With more, a remote worker would go on for longer without seeing the others' changes.
  constexpr std::size_t kWindowsAtOnce = 64;
  for (std::size_t centre = 0; centre < kept_.size();) {
    windows_.resize(std::min(kWindowsAtOnce, kept_.size() - centre));
    for (Window& window : windows_) choose_words(centre++, window);
    caches_ ? update_through_caches(rate) : update(model_, rate);
  }
}

// A window of random size makes near words count for more than far ones.
void SkipGram::choose_words(std::size_t centre, Window& window) {
  const std::size_t reach = 1 + random_() % settings_.window;
  const std::size_t end = std::min(centre + reach + 1, kept_.size());
  window.near.clear();
  for (std::size_t at = centre - std::min(centre, reach); at < end; ++at) {
    if (at != centre) window.near.push_back(kept_[at]);
  }
  window.targets = {kept_[centre]};
  for (int drawn = 0; drawn < settings_.negatives; ++drawn) {
    const std::int32_t negative = noise_(random_);
    if (negative != kept_[centre]) window.targets.push_back(negative);
  }
}

// Get, compute, add. Other workers change the same rows meanwhile, and no change is lost.
template <class Tables>
void SkipGram::update(Tables& tables, float rate) {
  for (Window& window : windows_) {
    near_.ids.swap(window.near);
    targets_.ids.swap(window.targets);
    tables.vectors.get(near_.ids, near_.rows());
    tables.targets.get(targets_.ids, targets_.rows());
    find_changes(near_, targets_, rate, steps_);
    tables.vectors.add(near_.ids, near_.changes());
    tables.targets.add(targets_.ids, targets_.changes());
  }
}

void SkipGram::update_through_caches(float rate) {
  Caches& caches = caches_.value();
  for (const Window& window : windows_) {
    caches.vectors.want(window.near);
    caches.targets.want(window.targets);
  }
  for (mvd::Request& get : std::array{caches.vectors.fetch(), caches.targets.fetch()}) get.wait();
  update(caches, rate);
  for (mvd::Request& add : std::array{caches.vectors.flush(), caches.targets.flush()}) add.wait();
}

}  // namespace word2vec
