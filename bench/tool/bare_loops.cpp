#include "bare_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bare_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <bool kAdds>
HWY_INLINE void move_row(std::int32_t* to, const std::int32_t* from, std::size_t cols) {
  // Unsigned, so that sums may wrap.
  auto* const target = reinterpret_cast<std::uint32_t*>(to);
  const auto* const source = reinterpret_cast<const std::uint32_t*>(from);
  const hn::ScalableTag<std::uint32_t> tag;
  std::size_t i = 0;
  for (; i + hn::Lanes(tag) <= cols; i += hn::Lanes(tag)) {
    const auto values = hn::LoadU(tag, source + i);
    hn::StoreU(kAdds ? hn::Add(values, hn::LoadU(tag, target + i)) : values, tag, target + i);
  }
  for (; i < cols; ++i) target[i] = source[i] + (kAdds ? target[i] : 0);
}

template <bool kAdds, int kLocality>
void walk(const BareCall& call) {
  constexpr std::size_t kLine = 64 / sizeof(std::int32_t);
  const auto [table, stride, cols, ids, count, buffer] = call;
  const std::size_t fetched = std::min(cols, 16 * kLine);
  const std::size_t ahead = std::clamp<std::size_t>(48 * kLine / cols, 2, 32);
  for (std::size_t i = 0; i < count; ++i) {
    // Never past the batch: a caller does not know its next ids either.
    const std::int32_t* const next = table + ids[std::min(i + ahead, count - 1)] * stride;
    for (std::size_t at = 0; at < fetched; at += kLine) {
      __builtin_prefetch(next + at, 0, kLocality);
      asm volatile("");  // or GCC drops the loop
    }
    std::int32_t* const row = table + ids[i] * stride;
    std::int32_t* const own = buffer + i * cols;
    move_row<kAdds>(kAdds ? row : own, kAdds ? own : row, cols);
  }
}

}  // namespace

BareLoop choose_loop(bool adds, bool into_first_cache) {
  if (adds) return into_first_cache ? walk<true, 3> : walk<true, 2>;
  return into_first_cache ? walk<false, 3> : walk<false, 2>;
}

}  // namespace mvd::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::bench {

HWY_EXPORT(choose_loop);

BareLoop bare_loop(bool adds, bool into_first_cache) {
  return HWY_DYNAMIC_DISPATCH(choose_loop)(adds, into_first_cache);
}

}  // namespace mvd::bench
#endif
