#include "io/formats/lines.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/limits.h"
#include "base/text.h"
#include "base/threads.h"

namespace mvd::core {
namespace {

// With what is made of it, a piece stays in the L2 cache.
constexpr std::size_t kPieceBytes = 256 << 10;

}  // namespace

void Cursor::reject(Cursor cursor, const char* what) {
  const std::string_view found = cursor.word();
  if (found.empty()) throw BadLine("the line ends where {} should be", what);
  const bool has_comma = found.find(',') != std::string_view::npos;
  throw BadLine("expected {}, found {}{}", what, shown_text(found),
                has_comma ? "; a comma is neither a decimal point nor a separator here" : "");
}

std::vector<std::string> sample_lines(Input& input) {
  constexpr std::size_t kMostLines = 1000;
  constexpr std::size_t kMostBytes = 16 << 20;
  std::vector<std::string> lines;
  for (std::size_t bytes = kPieceBytes; bytes <= kMostBytes && lines.size() < 3; bytes *= 4) {
    std::string_view text = input.preview(bytes);
    const bool is_all = text.size() < bytes;
    for (lines.clear(); !text.empty() && lines.size() < kMostLines;) {
      const std::size_t end = text.find_first_of("\r\n");
      if (end == std::string_view::npos && !is_all && (bytes < kMostBytes || !lines.empty())) break;
      if (text.find_first_not_of(" \t") < end) lines.emplace_back(text.substr(0, end));
      text.remove_prefix(std::min(end, text.size() - 1) + 1);
    }
    if (is_all) break;
  }
  return lines;
}

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0; (at = line.find_first_not_of(" \t", at)) != std::string_view::npos;)
    at += words.emplace_back(line.substr(at, line.find_first_of(" \t", at) - at)).size();
  return words;
}

bool is_text(std::string_view bytes) {
  return std::ranges::none_of(bytes,
                              [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); });
}

void Lines::reject_line(std::uint64_t line, const std::string& cause) const {
  fail(MVD_BAD_FILE, "{}, line {}: {}", input_.path(), std::max<std::uint64_t>(line, 1), cause);
}

bool Lines::read_one(const std::function<void(Cursor&)>& parse) {
  constexpr std::size_t kLongestHeaderLine = 1 << 20;
  int byte = input_.get();
  if (byte == Input::kEnd) return false;
  ++passed_;
  std::string line;
  for (; byte != Input::kEnd && byte != '\n' && byte != '\r'; byte = input_.get()) {
    line += static_cast<char>(byte);
    if (line.size() > kLongestHeaderLine)
      reject("the line is past the limit of {} in a header", rounded_size(kLongestHeaderLine));
  }
  if (byte == '\r' && input_.peek() == '\n') input_.get();
  line += '\n';
  try {
    Cursor cursor(line);
    parse(cursor);
  } catch (const BadLine& bad) {
    reject_line(passed_, bad.what());
  }
  return true;
}

std::string_view Lines::preview() {
  try {
    Buffer<char> piece;
    next_piece(piece);
    previewed_ = std::move(piece);
  } catch (const BadLine& bad) {
    reject_line(passed_ + 1, bad.what());
  }
  return {previewed_.data(), previewed_.size()};
}

// The piece ends with '\n', and a CRLF is never cut in two.
bool Lines::next_piece(Buffer<char>& piece) {
  if (!previewed_.empty()) {
    piece = std::move(previewed_);
    return true;
  }
  piece.clear();
  piece.append(unread_);
  unread_.clear();
  while (piece.size() <= kMaxLineBytes) {
    const std::size_t old = piece.size();
    piece.resize(old + kPieceBytes);
    piece.resize(old + input_.read_some(&piece[old], kPieceBytes));
    if (piece.size() < old + kPieceBytes) {
      if (!piece.empty() && piece.back() != '\n') piece.push_back('\n');
      return !piece.empty();
    }
    const std::string_view fresh(&piece[old], kPieceBytes - (piece.back() == '\r' ? 1 : 0));
    if (const std::size_t last = fresh.find_last_of("\r\n"); last != std::string_view::npos) {
      unread_.assign(piece.begin() + old + last + 1, piece.end());
      piece.resize(old + last + 1);
      piece.back() = '\n';
      return true;
    }
  }
  throw BadLine("the line is past the limit of {}", rounded_size(kMaxLineBytes));
}

class Lines::Pipeline {
 public:
  Pipeline(Lines& lines, const Stage& parse, const Stage& keep)
      : lines_(lines), parse_(parse), keep_(keep) {}

  // Whatever goes wrong waits for its turn too, so the error is always the file's first.
  void work(unsigned thread) {
    Buffer<char> piece;
    for (bool more = true; more;) {
      std::unique_lock reading(reading_);
      const std::uint64_t turn = pieces_++;
      Cursor cursor({});
      std::exception_ptr fault;
      try {
        more = !failed_ && lines_.next_piece(piece);
        reading.unlock();
        if (more) parse_(thread, cursor = Cursor({piece.data(), piece.size()}));
      } catch (const std::exception&) {
        fault = std::current_exception();
        if (reading) reading.unlock();
      }
      std::unique_lock keeping(keeping_);
      turned_.wait(keeping, [&] { return kept_ == turn; });
      ++kept_;
      turned_.notify_all();
      if (failed_ || (!more && !fault)) return;
      settle(thread, {piece.data(), piece.size()}, cursor, fault);
    }
  }

 private:
  void settle(unsigned thread, std::string_view piece, Cursor cursor,
              const std::exception_ptr& fault) {
    const std::uint64_t lines = cursor.lines_passed();
    try {
      if (fault) std::rethrow_exception(fault);
      keep_(thread, cursor = Cursor(piece));
    } catch (const BadLine& bad) {
      failed_ = true;
      lines_.reject_line(lines_.passed_ + cursor.lines_passed() + 1, bad.what());
    } catch (const std::exception&) {
      failed_ = true;
      throw;
    }
    lines_.passed_ += lines;
  }

  Lines& lines_;
  const Stage& parse_;
  const Stage& keep_;
  std::mutex reading_;  // guards pieces_ and the input
  std::uint64_t pieces_ = 0;
  std::mutex keeping_;  // guards kept_ and the count of lines
  std::condition_variable turned_;
  std::uint64_t kept_ = 0;
  std::atomic<bool> failed_ = false;
};

void Lines::read_rest(unsigned threads, const Stage& parse, const Stage& keep) {
  Pipeline pipeline(*this, parse, keep);
  const auto useful =
      static_cast<unsigned>(std::min<std::uint64_t>(threads, input_.most_left() / kPieceBytes + 1));
  run_parts(useful, useful,
            [&](std::size_t thread) { pipeline.work(static_cast<unsigned>(thread)); });
}

void write_lines(Output& output, std::uint64_t count, const FileOptions& options,
                 const std::function<std::uint64_t(std::uint64_t)>& cost,
                 const std::function<void(std::uint64_t, std::uint64_t, Text&)>& print) {
  constexpr std::uint64_t kPartCost = 64 << 10;
  std::vector<Text> texts(options.threads);
  for (std::uint64_t done = 0; done < count;) {
    std::vector<std::uint64_t> edges = {done};
    for (; done < count && edges.size() <= texts.size(); edges.push_back(done)) {
      for (const std::uint64_t enough = cost(done) + kPartCost;
           done < count && cost(done) < enough;)
        ++done;
    }
    run_parts(edges.size() - 1, options.threads, [&](std::size_t part) {
      Text text = std::move(texts[part]);  // neighbours in the vector would share a cache line
      text.clear();
      print(edges[part], edges[part + 1], text);
      texts[part] = std::move(text);
    });
    for (std::size_t part = 0; part + 1 < edges.size(); ++part)
      output.write(texts[part].data(), texts[part].size());
    options.report(done, count);
  }
}

}  // namespace mvd::core
