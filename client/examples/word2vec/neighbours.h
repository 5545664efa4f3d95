#pragma once

#include <mvd/mvd.hpp>

#include <string>
#include <vector>

namespace word2vec {

// Prints the words closest, by cosine, to each word in `asked`; if it has none, to a few of our
// own.
void print_neighbours(const std::vector<std::string>& asked, const std::vector<std::string>& words,
                      const mvd::View<const float>& vectors);

}  // namespace word2vec
