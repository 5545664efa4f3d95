// Reading and writing text files of many lines, on several threads.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/formats/cursor.h"
#include "io/formats/format.h"

namespace mvd::core {

// The first lines that are not blank, which stay unread: enough to tell how a file is laid out.
std::vector<std::string> sample_lines(Input& input);
std::vector<std::string_view> words_of(std::string_view line);
// Whether it has no control characters but those of white space.
bool is_text(std::string_view bytes);

// The lines of a file: first one at a time, for a header, and then all the rest.
class Lines {
 public:
  explicit Lines(Input& input) : input_(input) { input.read_as_text(); }

  // Gives the next line to `parse`. False at the end of the file.
  bool read_one(const std::function<void(Cursor&)>& parse);

  // The next few lines, which read_rest() will get as well. They end with '\n', if there are any.
  std::string_view preview();

  // The rest comes in pieces of whole lines. A thread, numbered below `threads`, has its piece
  // parsed while the others do, and then kept in the file's order. Both get the piece from its
  // start.
  using Stage = std::function<void(unsigned thread, Cursor&)>;
  void read_rest(unsigned threads, const Stage& parse, const Stage& keep);

  // An error in the latest line that was read.
  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    reject_line(passed_, fmt::format(format, std::forward<Args>(args)...));
  }

  [[noreturn]] void reject_line(std::uint64_t line, const std::string& cause) const;
  // While a piece is kept, how many lines came before it.
  [[nodiscard]] std::uint64_t passed() const { return passed_; }

  template <class Action>
  decltype(auto) blaming(const Action& action) const {
    return input_.blaming(action, passed_);
  }

 private:
  class Pipeline;
  bool next_piece(Buffer<char>& piece);

  Input& input_;
  std::string unread_;  // the start of a line
  Buffer<char> previewed_;
  std::uint64_t passed_ = 0;
};

using Text = fmt::memory_buffer;

// Writes what print(first, end, text) makes of each part of `count` items. Those before item i have
// cost(i), in numbers to print, which sizes the parts.
void write_lines(Output& output, std::uint64_t count, const FileOptions& options,
                 const std::function<std::uint64_t(std::uint64_t)>& cost,
                 const std::function<void(std::uint64_t, std::uint64_t, Text&)>& print);

}  // namespace mvd::core
