#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "contents.h"

namespace word2vec {

// Where the result goes, in word2vec's text format: a line "WORDS WIDTH", then a line for each word
// with its numbers. A file that is already there stays whole until the new one is complete.
class VectorFile {
 public:
  // Throws if the path cannot be written, so that no training is wasted.
  explicit VectorFile(const std::filesystem::path& path);

  void write(const std::vector<std::string>& words, const examples::Contents<float>& vectors) const;

 private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path path_;
  std::filesystem::path draft_;  // the same as path_ for a pipe or a device
};

}  // namespace word2vec
