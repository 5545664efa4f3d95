#include "io/checkpoint/frames.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/threads.h"

namespace mvd::core {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kPageBytes = 4096;

struct FileHeader {
  std::array<char, 8> magic = {'m', 'v', 'd', 'c', 'k', 'p', 't', '\n'};
  std::uint64_t version = kCheckpointVersion;
};

// Seeded with the frame's number, so that frames cannot change places or go missing.
std::uint64_t checksum_of(const Payload& payload, std::uint64_t frame) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, frame);
  for (const std::span<std::byte> part : payload)
    XXH3_64bits_update(&state, part.data(), part.size());
  return XXH3_64bits_digest(&state);
}

// Its own, so that a damaged size is never acted on.
std::uint64_t checksum_of(const FrameHead& head, std::uint64_t frame) {
  return XXH3_64bits_withSeed(&head, offsetof(FrameHead, checksum), frame);
}

void append_value(Buffer<std::byte>& buffer, const auto& value) {
  buffer.append(std::as_bytes(std::span(&value, 1)));
}

void do_both(unsigned threads, const auto& first, const auto& second) {
  run_parts(2, threads, [&](std::size_t part) { part == 0 ? first() : second(); });
}

}  // namespace

std::uint64_t bytes_in(const Payload& payload) {
  std::uint64_t bytes = 0;
  for (const std::span<std::byte> part : payload) bytes += part.size();
  return bytes;
}

FrameWriter::FrameWriter(const std::string& path, unsigned threads)
    : output_(path), threads_(threads) {
  // Buffers of this size are in huge pages, which a disk takes in few pieces.
  for (Buffer<std::byte>* buffer : {&full_, &filling_}) buffer->reserve(2 * kFrameBytes);
  append_value(filling_, FileHeader());
}

void FrameWriter::write(std::uint64_t count, std::uint64_t bytes,
                        const std::function<void(std::byte*)>& fill) {
  const auto make_frame = [&] {
    FrameHead head{count, bytes, 0};
    head.checksum = checksum_of(head, frames_);
    append_value(filling_, head);
    filling_.resize(filling_.size() + bytes);
    const std::span payload(filling_.end() - bytes, bytes);
    fill(payload.data());
    append_value(filling_, checksum_of(Payload{payload}, frames_++));
  };
  full_.empty() ? make_frame()
                : do_both(
                      threads_, [&] { output_.write_pages(full_); }, make_frame);
  full_.clear();
  if (filling_.size() < kFrameBytes / 2) return;
  std::swap(full_, filling_);
  const std::size_t whole = full_.size() / kPageBytes * kPageBytes;
  filling_.append(std::span(full_).subspan(whole));
  full_.resize(whole);
}

void FrameWriter::write(std::uint64_t count, const Payload& payload) {
  write(count, bytes_in(payload), [&](std::byte* to) {
    for (const std::span<std::byte> part : payload) to = std::ranges::copy(part, to).out;
  });
}

void FrameWriter::finish() {
  output_.write_pages(std::exchange(full_, {}));
  output_.write(filling_.data(), filling_.size());
  filling_.clear();
  output_.finish();
}

void FrameWriter::commit() {
  finish();
  output_.commit();
}

FrameReader::FrameReader(const std::string& path, Progress progress, unsigned threads)
    : input_(path, std::move(progress)), threads_(threads) {
  const auto [magic, version] = input_.read<FileHeader>("its header");
  if (magic != FileHeader().magic)
    input_.reject("it is no checkpoint of mvd's, or its header is damaged");
  if (version == 0 || version > UINT16_MAX) reject("its version is impossible");
  if (version > kCheckpointVersion) {
    fail(MVD_MISMATCH,
         "{}: it has format version {}, and mvd {} reads up to version {}; use a newer mvd", path,
         version, MVD_VERSION, kCheckpointVersion);
  }
}

void FrameReader::reject_from(std::uint64_t start, std::string_view cause) const {
  input_.reject("the checkpoint is damaged, from byte {} on: {}", start, cause);
}

std::uint64_t FrameReader::begin() {
  start_ = input_.position();
  head_ = input_.read<FrameHead>("the head of a frame");
  if (head_.checksum != checksum_of(head_, frames_)) reject("a checksum is wrong");
  if (head_.bytes > input_.most_left())
    input_.reject("the file is truncated: it ends inside the frame at byte {}", start_);
  if (head_.count == 0) read({});
  return head_.count;
}

void FrameReader::check(const Unchecked& read) const {
  if (checksum_of(read.payload, read.frame) != read.checksum)
    reject_from(read.start, "a checksum is wrong");
}

void FrameReader::read_unchecked(const Payload& payload) {
  if (bytes_in(payload) != head_.bytes) reject("a frame's size does not go with its count");
  const auto read_parts = [&] {
    for (const std::span<std::byte> part : payload)
      input_.read(part.data(), part.size(), "a frame");
  };
  unchecked_ ? do_both(threads_, read_parts, [&] { check(*unchecked_); }) : read_parts();
  unchecked_ = {payload, frames_++, start_, input_.read<std::uint64_t>("a frame")};
}

void FrameReader::read(const Payload& payload) {
  read_unchecked(payload);
  check(std::exchange(unchecked_, std::nullopt).value());
}

void FrameReader::skip() {
  input_.skip(head_.bytes + sizeof(std::uint64_t), "a frame");
  ++frames_;
}

void FrameReader::skip_object() {
  while (begin() > 0) skip();
}

}  // namespace mvd::core
