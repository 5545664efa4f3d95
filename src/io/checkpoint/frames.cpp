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

// A frame with no payload, whose count is where the manifest begins.
constexpr std::uint64_t kTrailerBytes = sizeof(FrameHead) + sizeof(std::uint64_t);

// Seeded with the frame's place, so that frames cannot change places or go missing.
std::uint64_t checksum_of(const Payload& payload, std::uint64_t seed) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  for (const std::span<std::byte> part : payload)
    XXH3_64bits_update(&state, part.data(), part.size());
  return XXH3_64bits_digest(&state);
}

// Its own, so that a damaged size is never acted on.
std::uint64_t checksum_of(const FrameHead& head, std::uint64_t seed) {
  return XXH3_64bits_withSeed(&head, offsetof(FrameHead, checksum), seed);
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

FrameWriter::FrameWriter(const std::string& path, unsigned threads,
                         std::function<void(std::uint64_t)> wrote)
    : output_(path), threads_(threads), wrote_(std::move(wrote)), id_(random_number()) {
  // Buffers of this size are in huge pages, which a disk takes in few pieces.
  for (Buffer<std::byte>* buffer : {&full_, &filling_}) buffer->reserve(2 * kFrameBytes);
  append_value(filling_, PieceHeader{.id = id_});
}

void FrameWriter::write(std::uint64_t count, std::uint64_t bytes,
                        const std::function<void(std::byte*)>& fill) {
  const auto make_frame = [&] {
    FrameHead head{count, bytes, 0};
    head.checksum = checksum_of(head, id_ + position_);
    append_value(filling_, head);
    filling_.resize(filling_.size() + bytes);
    const std::span payload(filling_.end() - bytes, bytes);
    fill(payload.data());
    append_value(filling_, checksum_of(Payload{payload}, id_ + position_));
  };
  full_.empty() ? make_frame()
                : do_both(
                      threads_, [&] { output_.write_pages(full_); }, make_frame);
  full_.clear();
  position_ += kTrailerBytes + bytes;
  if (wrote_ && bytes > 0) wrote_(position_);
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

Layer FrameWriter::write_layer(const std::function<void()>& write_frames) {
  const std::uint64_t begin = position_;
  write_frames();
  write(0, {});
  return {id_, begin, position_};
}

void FrameWriter::finish(std::string manifest) {
  wrote_ = nullptr;
  const std::uint64_t begin = position_;
  write(manifest.size(), {std::as_writable_bytes(std::span(manifest))});
  write(begin, {});
  output_.write_pages(std::exchange(full_, {}));
  output_.write(filling_.data(), filling_.size());
  filling_.clear();
  output_.finish();
  output_.set_time(Piece::seal_for(id_));
}

FrameReader::FrameReader(const Piece& piece, const Layer& layer, Options options)
    : input_(piece.read(layer.begin, layer.end)),
      id_(piece.version() > 1 ? std::optional(piece.id()) : std::nullopt),
      options_(std::move(options)),
      frames_(layer.first_frame) {}

FrameReader FrameReader::of_manifest(const Piece& piece) {
  if (piece.version() == 1) return {piece, {.begin = piece.first_frame(), .end = piece.bytes()}};
  const std::uint64_t end = piece.bytes() - std::min(piece.bytes(), kTrailerBytes);
  try {
    FrameReader trailer(piece, {.begin = end, .end = piece.bytes()});
    const std::uint64_t begin = trailer.begin_any();
    trailer.read({});
    if (begin == 0) trailer.reject("it is the end of a layer");
    return {piece, {.begin = begin, .end = end}};
  } catch (const Error& error) {
    if (error.status() != MVD_BAD_FILE) throw;
    fail(MVD_BAD_FILE, "{}: the file is truncated, more follows its end, or its end is damaged",
         piece.path().string());
  }
}

void FrameReader::reject_from(std::uint64_t start, std::string_view cause) const {
  input_.reject("the checkpoint is damaged, from byte {} on: {}", start, cause);
}

std::uint64_t FrameReader::begin_any() {
  start_ = input_.position();
  head_ = input_.read<FrameHead>("the head of a frame");
  if (head_.checksum != checksum_of(head_, seed())) reject("a checksum is wrong");
  if (head_.bytes > input_.most_left())
    input_.reject("the file is truncated: it ends inside the frame at byte {}", start_);
  return head_.count;
}

// Layers that were joined still have their empty frames.
std::uint64_t FrameReader::begin() {
  while (begin_any() == 0) {
    read({});
    if (input_.most_left() == 0) return 0;
  }
  if (options_.reading) options_.reading(head_.bytes);
  return head_.count;
}

void FrameReader::check(const Unchecked& read) const {
  if (checksum_of(read.payload, read.seed) != read.checksum)
    reject_from(read.start, "a checksum is wrong");
}

void FrameReader::read_unchecked(const Payload& payload) {
  if (bytes_in(payload) != head_.bytes) reject("a frame's size does not go with its count");
  const auto read_parts = [&] {
    for (const std::span<std::byte> part : payload)
      input_.read(part.data(), part.size(), "a frame");
  };
  unchecked_ ? do_both(std::max(options_.threads, 1U), read_parts, [&] { check(*unchecked_); })
             : read_parts();
  unchecked_ = {payload, seed(), start_, input_.read<std::uint64_t>("a frame")};
  ++frames_;
}

void FrameReader::read(const Payload& payload) {
  read_unchecked(payload);
  check(std::exchange(unchecked_, std::nullopt).value());
}

Layer FrameReader::skip_object() {
  Layer layer{.begin = input_.position(), .first_frame = frames_};
  for (; begin_any() > 0; ++frames_) input_.skip(head_.bytes + sizeof(std::uint64_t), "a frame");
  read({});
  layer.end = input_.position();
  return layer;
}

}  // namespace mvd::core
