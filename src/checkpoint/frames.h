// A checkpoint's file is a header and checksummed frames. docs/checkpoints.md has it byte by byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/file.h"

namespace mvd::core {

inline constexpr std::uint32_t kCheckpointVersion = 1;

// What a frame of data is meant to hold: it is hashed while it is still in the cache.
inline constexpr std::uint64_t kFrameBytes = 4 << 20;

// A frame's payload, in the places where it is or will be.
using Payload = std::vector<std::span<std::byte>>;

std::uint64_t bytes_in(const Payload& payload);

class FrameWriter {
 public:
  explicit FrameWriter(const std::string& path);

  // What `count` counts depends on the frame's object.
  void write(std::uint64_t count, const Payload& payload);
  // Ends an object.
  void write_end() { write(0, {}); }
  void finish() { output_.finish(); }
  void commit() { output_.commit(); }

 private:
  Output output_;
  std::uint64_t frames_ = 0;
};

class FrameReader {
 public:
  FrameReader(const std::string& path, Progress progress);

  // Starts a frame, and returns its count; or reads the end of an object, and returns 0.
  std::uint64_t begin();
  [[nodiscard]] std::uint64_t bytes() const { return head_.bytes; }
  // One of these finishes it. Reading throws unless the payload has that size and is intact.
  void read(const Payload& payload);
  void skip();

  void expect_end() { input_.expect_end("the last object"); }
  [[nodiscard]] const Input& input() const { return input_; }

  [[noreturn]] void reject(std::string_view cause) const;

  struct Head {
    std::uint64_t count;
    std::uint64_t bytes;
    std::uint64_t checksum;
  };

 private:
  Input input_;
  std::uint64_t frames_ = 0;
  std::uint64_t start_ = 0;
  Head head_{};
};

}  // namespace mvd::core
