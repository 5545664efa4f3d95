#pragma once

#include <string>
#include <vector>

#include "contents.h"

namespace word2vec {

// Prints the words closest, by cosine, to each word in `asked`; if it has none, to a few of our
// own.
void print_neighbours(const std::vector<std::string>& asked, const std::vector<std::string>& words,
                      const examples::Contents<float>& vectors);

}  // namespace word2vec
