// One call on something that a daemon holds, as data. docs/protocol.md lists them.
#pragma once

#include <mvd/mvd.h>

#include <boost/container/static_vector.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace mvd::core {

enum class Op : std::uint16_t {
  kHello = 1,
  kFarewell,
  kAsk,
  kRelease,
  kWriteImage,
  kReadImage,

  // Those of tables are numbered in operations.cpp.
  kFirstRead = 16,
  kFirstWrite = 32,

  kAwaitGroup = 48,
  kBarrier,
  kTick,
  kRetire,
  kAwaitTicks,
  kTicks,
  kAllreduce,
  kBroadcast,
  kAllgather,
  kRefuse,
  kCheckPresent,
  kInterrupt,
  kLeave,
};

constexpr bool reads_table(Op op) { return op >= Op::kFirstRead && op < Op::kFirstWrite; }
constexpr bool writes_table(Op op) { return op >= Op::kFirstWrite && op < Op::kAwaitGroup; }
constexpr bool only_reads(Op op) { return op == Op::kReadImage || reads_table(op); }

// An argument: a selection of rows in any form of mvd_rows, or one of these. Strings are packed,
// and counted in bytes.
struct Part {
  enum Form : std::int32_t { kNone = 16, kInput, kOutput, kNumber, kSameRows };

  static Part rows(const mvd_rows& rows) { return {rows.form, rows.first, rows.count, rows.ids}; }
  static Part input(const void* data, std::uint64_t bytes) { return {kInput, 0, bytes, data}; }
  static Part text(std::string_view text) { return input(text.data(), text.size()); }
  static Part output(void* data, std::uint64_t bytes) { return {kOutput, 0, bytes, data}; }
  static Part number(double value) { return {kNumber, std::bit_cast<std::uint64_t>(value)}; }

  // What it takes in a request or a reply. It saturates.
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::span<std::byte> memory() const {
    return {static_cast<std::byte*>(const_cast<void*>(data)), bytes()};
  }

  std::int32_t form = kNone;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  const void* data = nullptr;
};

struct Request {
  static constexpr std::size_t kMostParts = 8;

  // These throw unless the part is of that kind.
  [[nodiscard]] mvd_rows rows(std::size_t at) const;
  [[nodiscard]] std::span<std::byte> input(std::size_t at) const;
  [[nodiscard]] std::span<std::byte> output(std::size_t at) const;
  [[nodiscard]] std::string_view text(std::size_t at) const;
  [[nodiscard]] bool has(std::size_t at) const {
    return at < parts.size() && parts[at].form != Part::kNone;
  }

  // Throws if its request or its reply would be past the limit of a frame.
  void check_size() const;

  Op op;
  std::array<std::uint64_t, 4> words = {};
  boost::container::static_vector<Part, kMostParts> parts = {};
  std::uint64_t handle = 0;
  double seconds = 0;  // how long the daemon may wait, for a locked row or for other ranks
  // It runs only if the request before it on the connection succeeded, and else fails as that did.
  bool is_linked = false;
};

// Throws if a request or a reply of that size would be past the limit.
void check_frame_bytes(std::uint64_t bytes);

// What came of a request, besides its outputs.
struct Reply {
  mvd_status status = MVD_OK;
  std::uint64_t number = 0;
  std::string text = {};  // the error, or JSON
};

}  // namespace mvd::core
