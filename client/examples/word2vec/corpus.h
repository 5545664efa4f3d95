#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace word2vec {

// A word's id is its place in `words`, where the most frequent come first.
struct Corpus {
  std::vector<std::string> words;
  std::vector<std::int64_t> counts;
  std::vector<std::int32_t> tokens;  // the text, as ids
};

// Leaves out the words that occur fewer than `min_count` times.
Corpus read_corpus(const std::string& path, std::int64_t min_count);

}  // namespace word2vec
