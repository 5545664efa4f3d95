#include "bare_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bare_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mvd::bench::HWY_NAMESPACE {
namespace {

template <std::size_t kCols, bool kAdds>
void walk(const BareCall& call) {
  tuned_loop<kCols, kAdds>(call);
}

template <std::size_t kCols>
BareLoop loop_up_to(bool adds, std::size_t cols) {
  if constexpr (kCols > 0) {
    if (cols != kCols) return loop_up_to<kCols / 2>(adds, cols);
  }
  return adds ? walk<kCols, true> : walk<kCols, false>;
}

}  // namespace

BareLoop choose_loop(bool adds, std::size_t cols) { return loop_up_to<256>(adds, cols); }

}  // namespace mvd::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::bench {

HWY_EXPORT(choose_loop);

BareLoop bare_loop(bool adds, std::size_t cols) {
  return HWY_DYNAMIC_DISPATCH(choose_loop)(adds, cols);
}

}  // namespace mvd::bench
#endif
