// What the machine can do with no library: loops that take no lock, and prefetch.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mvd::bench {

struct BareCall {
  std::int32_t* table;
  std::size_t stride;
  std::size_t cols;
  const std::uint32_t* ids;
  std::size_t count;
  std::int32_t* buffer;
};

using BareLoop = void (*)(const BareCall&);

// Which cache to prefetch into is best differs from one CPU to the next.
BareLoop bare_loop(bool adds, bool into_first_cache);

}  // namespace mvd::bench
