#pragma once

#include <hwy/targets.h>

namespace mvd::core {

// The name of the instruction set that the loops use here, which is the best that both they and
// the CPU have.
inline const char* simd_target() {
  return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
}

}  // namespace mvd::core
