#include "io/input.h"

#include <algorithm>
#include <cstring>

namespace mvd::core {
namespace {

constexpr std::size_t kBufferBytes = 128 << 10;
constexpr std::size_t kMostAtOnce = 16 << 20;  // so that progress is told now and then

}  // namespace

std::size_t Input::fetch(char* to, std::size_t most) {
  const std::size_t got = has_ended_ ? 0 : source_.read(to, std::min(most, kMostAtOnce));
  has_ended_ = got == 0;
  fetched_ += got;
  if (progress_ && fetched_ - reported_ > kBufferBytes && std::this_thread::get_id() == reporter_) {
    reported_ = fetched_;
    const auto all = static_cast<double>(source_.most_bytes.value_or(0));
    progress_(all > 0 ? std::min(static_cast<double>(fetched_) / all, kMostDone) : 0);
  }
  return got;
}

void Input::fill(std::size_t bytes) {
  if (next_ > 0) std::copy(buffer_.begin() + next_, buffer_.end(), buffer_.begin());
  buffer_.resize(buffer_.size() - std::exchange(next_, 0));
  const std::size_t room = std::max(bytes, kBufferBytes);
  buffer_.reserve(room);
  while (buffer_.size() < bytes && !has_ended_)
    buffer_.resize(buffer_.size() + fetch(buffer_.end(), room - buffer_.size()));
}

std::size_t Input::read_some(void* to, std::size_t bytes) {
  std::size_t done = 0;
  for (std::size_t got = 1; done < bytes && got > 0; done += got) {
    char* const at = static_cast<char*>(to) + done;
    if (next_ == buffer_.size() && bytes - done >= kBufferBytes / 2) {
      got = fetch(at, bytes - done);
    } else {
      got = preview(1).copy(at, bytes - done);
      next_ += got;
    }
  }
  return done;
}

void Input::read(void* to, std::uint64_t bytes, std::string_view what) {
  if (read_some(to, bytes) < bytes)
    reject("the file is truncated: it ends after {} bytes, inside {}", position(), what);
}

void Input::skip(std::uint64_t bytes, std::string_view what) {
  while (bytes > 0) {
    if (next_ == buffer_.size() && can_seek() && bytes <= most_left()) {
      source_.seek(bytes);
      fetched_ += bytes;
      return;
    }
    const std::size_t some = std::min(bytes, preview(1).size());
    if (some == 0)
      reject("the file is truncated: it ends after {} bytes, inside {}", position(), what);
    next_ += some;
    bytes -= some;
  }
}

void Input::expect_end(std::string_view after) {
  if (peek() != kEnd) reject("more follows {}, from byte {} on", after, position());
}

void Input::read_as_text() {
  const std::string_view start = preview(3);
  if (start.starts_with("\xef\xbb\xbf")) next_ += 3;
  const bool is_big_endian = start.starts_with("\xfe\xff");
  if (!is_big_endian && !start.starts_with("\xff\xfe")) return;
  next_ += 2;
  auto encoded = std::make_unique<Input>(std::move(*this));
  *this = Input(encoded->path_, decoded_from_utf16(*encoded, is_big_endian));
  encoded_ = std::move(encoded);
}

std::uint64_t Input::most_left() const {
  if (!source_.most_bytes) return UINT64_MAX;
  return *source_.most_bytes - std::min(*source_.most_bytes, position());
}

void Input::blame(const Error& error, std::uint64_t line) const {
  const std::string_view cause = error.what();
  if (cause.starts_with(path_ + ":") || cause.starts_with(path_ + ",")) throw error;
  fail(error.status(), "{}{}: {}", path_, line > 0 ? fmt::format(", line {}", line) : "", cause);
}

}  // namespace mvd::core
