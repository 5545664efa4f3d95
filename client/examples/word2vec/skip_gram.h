// Skip-gram with negative sampling, as one worker runs it. The pairs of one window share their
// negatives, so a step does the usual arithmetic on a third of the rows.
#pragma once

#include <mvd/mvd.hpp>

#include <boost/random/discrete_distribution.hpp>

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "word2vec/gradient.h"
#include "word2vec/row_cache.h"

namespace word2vec {

struct Settings {
  int width = 128;
  int window = 5;
  int negatives = 5;
  double sample = 1e-4;
  int epochs = 3;
  double rate = 0.025;
  std::uint64_t seed = 1;
};

// The two tables that all workers share. Each has a row for every word.
struct Model {
  mvd::Table vectors;  // a word as it predicts others: the result
  mvd::Table targets;  // a word as it is predicted
  bool is_remote = false;
};

class SkipGram {
 public:
  // `counts` says how often each word occurs.
  SkipGram(Model model, const Settings& settings, std::span<const std::int64_t> counts, int rank);

  void train(std::span<const std::int32_t> text, float rate);

 private:
  struct Window {
    std::vector<std::int32_t> near;
    std::vector<std::int32_t> targets;
  };
  struct Caches {
    RowCache vectors;
    RowCache targets;
  };

  void choose_words(std::size_t centre, Window& window);
  template <class Tables>
  void update(Tables& tables, float rate);
  void update_through_caches(float rate);

  const Model model_;
  const Settings settings_;
  std::mt19937_64 random_;
  std::vector<float> keep_chance_;                          // thins out frequent words
  boost::random::discrete_distribution<int, float> noise_;  // draws negatives, in constant time

  std::vector<std::int32_t> kept_;  // the text after thinning
  std::vector<Window> windows_;     // the next to train on
  std::optional<Caches> caches_;
  Batch near_;                // the words around the centre, in `vectors`
  Batch targets_;             // the centre and then its negatives, in `targets`
  std::vector<float> steps_;  // for each pair of the two
};

}  // namespace word2vec
