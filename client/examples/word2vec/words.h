// Cuts text into words: runs of letters, lower-cased, with accents composed (NFC).
#pragma once

#include <functional>
#include <string>

namespace word2vec {

using WordSink = std::function<void(const std::string&)>;

// Passes on each word of a UTF-8 file, which may be gzipped.
void read_words(const std::string& path, const WordSink& sink);

// The same for text in memory.
void split_words(std::string text, const WordSink& sink);

}  // namespace word2vec
