#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace mvd::core {

// The values of a standard normal stream from position `first` on. Checkpoints rely on them, so
// they are the same bits on every processor, and may never change.
void draw_normal(const std::array<std::uint32_t, 3>& stream, std::uint32_t first,
                 std::span<float> values);

}  // namespace mvd::core
