#include "io/sources.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <zlib.h>

#include <boost/locale/encoding_utf.hpp>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/descriptor.h"
#include "io/input.h"

namespace mvd::core {
namespace {

class Inflater {
 public:
  explicit Inflater(Input& input) : input_(input) {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::size_t read(char* to, std::size_t most) {
    stream_.next_out = reinterpret_cast<Bytef*>(to);
    const auto room = stream_.avail_out = static_cast<uInt>(std::min<std::size_t>(most, 1 << 30));
    while (stream_.avail_out == room) {
      // Several streams may follow each other, and zeros may fill up a block.
      while (has_ended_ && input_.peek() == 0) input_.get();
      if (has_ended_ && input_.peek() == Input::kEnd) break;
      if (has_ended_) inflateReset(&stream_);
      const std::string_view packed = input_.preview(1);
      if (packed.empty()) input_.reject("the file is truncated: its gzip stream does not end");
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
      stream_.avail_in = static_cast<uInt>(packed.size());
      const int code = inflate(&stream_, Z_NO_FLUSH);
      input_.skip(packed.size() - stream_.avail_in, "its gzip stream");
      has_ended_ = code == Z_STREAM_END;
      if (code != Z_OK && !has_ended_)
        input_.reject("its gzip stream is damaged: {}",
                      stream_.msg != nullptr ? stream_.msg : zError(code));
    }
    return room - stream_.avail_out;
  }

 private:
  Input& input_;
  z_stream stream_ = {};
  bool has_ended_ = false;
};

std::string next_from_utf16(Input& input, bool is_big_endian) {
  namespace conv = boost::locale::conv;
  const std::string_view bytes = input.preview(4);
  std::u16string units(bytes.size() / 2, 0);
  std::copy_n(bytes.begin(), units.size() * 2, reinterpret_cast<char*>(units.data()));
  for (std::size_t i = 0; is_big_endian && i < units.size(); ++i)
    units[i] = __builtin_bswap16(units[i]);
  if (units.size() > 1 && units.back() >> 10 == 0xd800 >> 10) units.pop_back();  // half a pair
  input.skip(bytes.empty() ? 0 : std::max<std::size_t>(units.size(), 1) * 2, "a UTF-16 character");
  try {
    return conv::utf_to_utf<char>(units, conv::stop);
  } catch (const conv::conversion_error&) {
    input.reject("it begins as UTF-16, but is not that before byte {}", input.position());
  }
}

}  // namespace

std::optional<int> named_descriptor(std::string_view path) {
  if (path == "/dev/stdin") return STDIN_FILENO;
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  int number = 0;
  const std::size_t last = path.rfind('/') + 1;
  if ((path.substr(0, last) != "/dev/fd/" && path.substr(0, last) != "/proc/self/fd/") ||
      std::from_chars(path.begin() + last, path.end(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

ByteSource file_source(const std::string& path) {
  struct stat facts {};
  checked(stat(path.c_str(), &facts), "open " + path);
  if (S_ISDIR(facts.st_mode)) fail_system(EISDIR, "read " + path);
  // A socket cannot be opened again, nor can another user's pipe.
  const std::optional<int> given = S_ISREG(facts.st_mode) ? std::nullopt : named_descriptor(path);
  int opened = -1;
  do {
    opened = given ? fcntl(*given, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  } while (opened < 0 && errno == EINTR);
  const auto file = std::make_shared<Descriptor>(checked(opened, "open " + path));
  ByteSource source{[file, path](char* to, std::size_t most) {
    while (true) {
      const ssize_t got = read(file->get(), to, most);
      if (got >= 0) return static_cast<std::size_t>(got);
      if (errno != EINTR && errno != EAGAIN) fail_system(errno, "read " + path);
      pollfd readable = {file->get(), POLLIN, 0};
      poll(&readable, 1, -1);
    }
  }};
  checked(fstat(file->get(), &facts), "inspect " + path);
  if (!S_ISREG(facts.st_mode)) return source;
  posix_fadvise(file->get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  source.most_bytes = facts.st_size;
  source.seek = [file, path](std::uint64_t bytes) {
    if (lseek(file->get(), static_cast<off_t>(bytes), SEEK_CUR) < 0)
      fail_system(errno, "read " + path);
  };
  return source;
}

// The length of a safetensors header can begin the same, but gzip has no brace where that header
// starts.
bool is_gzipped(Input& input) {
  const std::string_view start = input.preview(9);
  return start.starts_with("\x1f\x8b\x08") && (start.size() < 9 || start[8] != '{');
}

ByteSource inflated(Input& input) {
  constexpr std::uint64_t kMostInflation = 1032;
  ByteSource source{[inflater = std::make_shared<Inflater>(input)](char* to, std::size_t most) {
    return inflater->read(to, most);
  }};
  if (input.most_left() < UINT64_MAX / kMostInflation)
    source.most_bytes = input.most_left() * kMostInflation;
  return source;
}

ByteSource decoded_from_utf16(Input& input, bool is_big_endian) {
  ByteSource source{[&input, is_big_endian, text = std::string(), at = std::size_t{0}](
                        char* to, std::size_t most) mutable {
    if (at == text.size()) {
      text = next_from_utf16(input, is_big_endian);
      at = 0;
    }
    const std::size_t copied = text.copy(to, most, at);
    at += copied;
    return copied;
  }};
  if (input.most_left() < UINT64_MAX / 2) source.most_bytes = input.most_left() / 2 * 3;
  return source;
}

}  // namespace mvd::core
