#include "simd/largest.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/largest.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// The compiler vectorises it for the target.
template <class T>
HWY_INLINE T largest_as(const void* numbers, std::size_t count) {
  T most = 0;
  for (std::size_t i = 0; i < count; ++i) most = std::max(most, static_cast<const T*>(numbers)[i]);
  return most;
}

std::uint64_t largest(const void* numbers, std::size_t count, bool are_wide) {
  return are_wide ? largest_as<std::uint64_t>(numbers, count)
                  : largest_as<std::uint32_t>(numbers, count);
}

}  // namespace

Largest largest_on_target() { return largest; }

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(largest_on_target);

Largest largest_loop() { return HWY_DYNAMIC_DISPATCH(largest_on_target)(); }

}  // namespace mvd::core
#endif
