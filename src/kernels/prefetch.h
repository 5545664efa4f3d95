#pragma once

#include <cstddef>

namespace mvd::core {

inline constexpr std::size_t kCacheLine = 64;

// The asm statements also keep GCC 12 from deleting a loop that holds nothing but prefetches.
template <bool kForWrite>
[[gnu::always_inline]] inline void prefetch(const void* address) {
#if defined(__x86_64__)
  // The builtin gives prefetchw only under -mprfchw, yet every x86-64 CPU runs or ignores it.
  if constexpr (kForWrite) {
    asm volatile("prefetchw %a0" : : "p"(address));
    return;
  }
#endif
  __builtin_prefetch(address, kForWrite ? 1 : 0);
  asm volatile("");
}

template <bool kForWrite>
[[gnu::always_inline]] inline void prefetch(const std::byte* start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) prefetch<kForWrite>(start + at);
}

}  // namespace mvd::core
