#pragma once

#include <cstddef>

// For the stages of a hot loop. Left to itself, GCC makes calls of them.
#define MVD_INLINE_LAMBDA __attribute__((always_inline))

namespace mvd::core {

inline constexpr std::size_t kCacheLine = 64;

enum class Intent {
  // Into the L2 cache. A request for L1 holds one of its few miss buffers all the way from DRAM;
  // these do not, so nearly twice as many lines arrive in the same time (measured on Zen 4).
  kLater,
  kRead,
  kOnce,  // into L1, and out again without passing through the other caches
  kWrite,
};

// How many parts of a long copy to advance side by side. Four are a tenth faster than one on Ice
// Lake; on Zen 4 a single one already beats memcpy.
inline std::size_t streams_at_once() {
#if defined(__x86_64__)
  if (static_cast<bool>(__builtin_cpu_is("intel"))) return 4;
#endif
  return 1;
}

// The asm statements also keep GCC 12 from deleting a loop that holds nothing but prefetches.
template <Intent kIntent>
[[gnu::always_inline]] inline void prefetch(const void* address) {
#if defined(__x86_64__) && !defined(__clang__)  // Clang cannot print this operand
  // The builtin gives prefetchw only under -mprfchw, yet every x86-64 CPU runs or ignores it.
  if constexpr (kIntent == Intent::kWrite) {
    asm volatile("prefetchw %a0" : : "p"(address));
    return;
  }
#endif
  __builtin_prefetch(address, kIntent == Intent::kWrite ? 1 : 0,
                     kIntent == Intent::kLater  ? 2
                     : kIntent == Intent::kOnce ? 0
                                                : 3);
  asm volatile("");
}

template <Intent kIntent>
[[gnu::always_inline]] inline void prefetch(const std::byte* start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) prefetch<kIntent>(start + at);
}

}  // namespace mvd::core
