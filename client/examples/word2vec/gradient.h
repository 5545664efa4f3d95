// The arithmetic of one training step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace word2vec {

// Some rows of a table, and what is to be added to them.
class Batch {
 public:
  Batch(std::size_t most_ids, std::size_t width)
      : width_(width), rows_(most_ids * width), changes_(most_ids * width) {}

  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] std::span<float> rows() { return {rows_.data(), ids.size() * width_}; }
  [[nodiscard]] std::span<float> changes() { return {changes_.data(), ids.size() * width_}; }

  std::vector<std::int32_t> ids;

 private:
  std::size_t width_;
  std::vector<float> rows_;
  std::vector<float> changes_;
};

// Logistic regression on every pair of a near word and a target, of which only the first target
// really was near. It fills in the changes of both. `steps` is working space.
void find_changes(Batch& near, Batch& targets, float rate, std::vector<float>& steps);

}  // namespace word2vec
