#include "checkpoint/frames.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>

namespace mvd::core {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kCheckpointMagic = {'m', 'v', 'd', 'c', 'k', 'p', 't', '\n'};

// Seeded with the frame's number, so that frames cannot change places or go missing.
class Checksum {
 public:
  explicit Checksum(std::uint64_t frame) { XXH3_64bits_reset_withSeed(&state_, frame); }
  void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  [[nodiscard]] std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

// Its own, so that a damaged size is never acted on.
std::uint64_t checksum_of(const FrameReader::Head& head, std::uint64_t frame) {
  return XXH3_64bits_withSeed(&head, offsetof(FrameReader::Head, checksum), frame);
}

}  // namespace

std::uint64_t bytes_in(const Payload& payload) {
  std::uint64_t bytes = 0;
  for (const std::span<std::byte> part : payload) bytes += part.size();
  return bytes;
}

FrameWriter::FrameWriter(const std::string& path) : output_(path) {
  output_.write_value(kCheckpointMagic);
  output_.write_value(std::uint64_t{kCheckpointVersion});
}

void FrameWriter::write(std::uint64_t count, const Payload& payload) {
  FrameReader::Head head{count, bytes_in(payload), 0};
  head.checksum = checksum_of(head, frames_);
  output_.write_value(head);
  Checksum checksum(frames_++);
  for (const std::span<std::byte> part : payload) {
    checksum.add(part);
    output_.write(part.data(), part.size());
  }
  output_.write_value(checksum.value());
}

FrameReader::FrameReader(const std::string& path, Progress progress)
    : input_(path, std::move(progress)) {
  if (input_.read<std::array<char, 8>>("its header") != kCheckpointMagic)
    input_.reject("it is no checkpoint of mvd's, or its header is damaged");
  const auto version = input_.read<std::uint64_t>("its header");
  if (version == 0) reject("its version is 0");
  if (version > kCheckpointVersion) {
    fail(MVD_MISMATCH,
         "{}: it has format version {}, and mvd {} reads up to version {}; use a newer mvd", path,
         version, MVD_VERSION, kCheckpointVersion);
  }
}

void FrameReader::reject(std::string_view cause) const {
  input_.reject("the checkpoint is damaged, from byte {} on: {}", start_, cause);
}

std::uint64_t FrameReader::begin() {
  start_ = input_.position();
  head_ = input_.read<Head>("the head of a frame");
  if (head_.checksum != checksum_of(head_, frames_)) reject("a checksum is wrong");
  if (head_.bytes > input_.most_left())
    input_.reject("the file is truncated: it ends inside the frame at byte {}", start_);
  if (head_.count == 0) read({});
  return head_.count;
}

void FrameReader::read(const Payload& payload) {
  if (bytes_in(payload) != head_.bytes) reject("a frame's size does not go with its count");
  Checksum checksum(frames_++);
  for (const std::span<std::byte> part : payload) {
    input_.read(part.data(), part.size(), "a frame");
    checksum.add(part);
  }
  if (input_.read<std::uint64_t>("a frame") != checksum.value()) reject("a checksum is wrong");
}

void FrameReader::skip() {
  input_.skip(head_.bytes + sizeof(std::uint64_t), "a frame");
  ++frames_;
}

}  // namespace mvd::core
