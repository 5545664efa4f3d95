// A checkpoint's file is a header and checksummed frames. docs/checkpoints.md has it byte by byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "io/file.h"

namespace mvd::core {

inline constexpr std::uint32_t kCheckpointVersion = 2;

// What a frame of data is meant to hold: it is hashed while it is still in the cache.
inline constexpr std::uint64_t kFrameBytes = 4 << 20;

// A frame's payload, in the places where it is or will be.
using Payload = std::vector<std::span<std::byte>>;

std::uint64_t bytes_in(const Payload& payload);

struct FrameHead {
  std::uint64_t count;  // what it counts depends on the frame's object
  std::uint64_t bytes;
  std::uint64_t checksum;
};

// One thread writes a frame while another, if it may have two, makes the next.
class FrameWriter {
 public:
  FrameWriter(const std::string& path, unsigned threads);

  // `fill` gets the place for the payload, perhaps on another thread.
  void write(std::uint64_t count, std::uint64_t bytes, const std::function<void(std::byte*)>& fill);
  void write(std::uint64_t count, const Payload& payload);
  // Ends an object.
  void write_end() { write(0, {}); }
  void finish();
  void commit();

 private:
  Output output_;
  const unsigned threads_;
  std::uint64_t frames_ = 0;
  Buffer<std::byte> full_;  // whole pages, which come before
  Buffer<std::byte> filling_;
};

// It reads in the file's order: threads that each took frames of their own halved the disk's speed.
class FrameReader {
 public:
  FrameReader(const std::string& path, Progress progress, unsigned threads);

  // Starts a frame, and returns its count; or reads the end of an object, and returns 0.
  std::uint64_t begin();
  [[nodiscard]] std::uint64_t bytes() const { return head_.bytes; }
  // One of these three finishes it. Reading throws unless the payload has that size and is intact.
  void read(const Payload& payload);
  // Checks it while the next is read, and at the latest with the object's end.
  void read_unchecked(const Payload& payload);
  void skip();
  void skip_object();

  void expect_end() { input_.expect_end("the last object"); }
  [[nodiscard]] const Input& input() const { return input_; }

  [[noreturn]] void reject(std::string_view cause) const { reject_from(start_, cause); }

 private:
  struct Unchecked {
    Payload payload;
    std::uint64_t frame;
    std::uint64_t start;
    std::uint64_t checksum;
  };
  void check(const Unchecked& read) const;
  [[noreturn]] void reject_from(std::uint64_t start, std::string_view cause) const;

  Input input_;
  const unsigned threads_;
  std::uint64_t frames_ = 0;
  std::uint64_t start_ = 0;
  FrameHead head_{};
  std::optional<Unchecked> unchecked_;
};

}  // namespace mvd::core
