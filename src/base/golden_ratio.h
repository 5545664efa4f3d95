#pragma once

#include <cstdint>

namespace mvd::core {

// 2^64 over the golden ratio: multiplying by it spreads regular numbers evenly.
inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

}  // namespace mvd::core
