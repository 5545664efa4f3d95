#pragma once

#include <boost/interprocess/mapped_region.hpp>

#include <cstddef>
#include <cstdint>

namespace mvd::core {

inline constexpr std::size_t kHugePageBytes = 2 << 20;

// Changes with any struct that lives in shared memory.
inline constexpr std::uint32_t kLayoutVersion = 4;

enum class SegmentKind : std::uint32_t { kControl = 1, kTable = 2, kGroup = 3, kBatch = 4 };

// The start of every segment. What follows holds offsets, never pointers.
struct SegmentHeader {
  static constexpr std::uint64_t kMagic = 0x746e6765'7364766d;  // "mvdsegnt"
  explicit SegmentHeader(SegmentKind segment_kind) : kind(segment_kind) {}

  // Throws unless this is a segment of that kind and of our layout version.
  void check(SegmentKind expected) const;

  std::uint64_t magic = kMagic;
  std::uint32_t version = kLayoutVersion;
  SegmentKind kind;
};

// The first `bytes` of a segment, mapped for as long as this lives. The descriptor may be closed.
class Mapping {
 public:
  Mapping(int fd, std::size_t bytes, bool writable);

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(region_.get_address()); }
  [[nodiscard]] std::size_t size() const { return region_.get_size(); }

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(data() + offset);
  }

 private:
  boost::interprocess::mapped_region region_;
};

}  // namespace mvd::core
